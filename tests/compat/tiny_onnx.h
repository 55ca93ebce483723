// Just enough of ONNX's wire format to write the tests' models. It needs nothing but the standard library.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

namespace tiny_onnx {

constexpr int kFloat = 1;
constexpr int kInt64 = 7;

inline std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 128; value >>= 7) bytes += static_cast<char>(value | 128);
  return bytes + static_cast<char>(value);
}
inline std::string number(int field, int64_t value) { return varint(field << 3) + varint(value); }
inline std::string text(int field, const std::string& bytes) {
  return varint(field << 3 | 2) + varint(bytes.size()) + bytes;
}
inline std::string raw(const std::vector<float>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
}

// Each of these is one field of a graph. A size of -1 is the dynamic axis "n".
inline std::string input(const std::string& name, int type, const std::vector<int64_t>& shape) {
  std::string axes;
  for (const int64_t size : shape) axes += text(1, size < 0 ? text(2, "n") : number(1, size));
  return text(11, text(1, name) + text(2, text(1, number(1, type) + text(2, axes))));
}
inline std::string output(const std::string& name) { return text(12, text(1, name)); }
inline std::string weights(const std::string& name, int64_t rows, const std::vector<float>& values) {
  const auto columns = static_cast<int64_t>(values.size()) / rows;
  return text(5, number(1, rows) + number(1, columns) + number(2, kFloat) + text(8, name) + text(9, raw(values)));
}
inline std::string node(const std::string& op_type, const std::vector<std::string>& inputs, const std::string& result,
                        const std::string& attributes = "") {
  std::string fields;
  for (const std::string& name : inputs) fields += text(1, name);
  return text(1, fields + text(2, result) + text(3, "/" + op_type) + text(4, op_type) + attributes);
}
inline std::string real_attribute(const std::string& name, float value) {
  return text(5, text(1, name) + varint(2 << 3 | 5) + raw({value}) + number(20, 1));
}

inline std::string model(const std::string& graph) { return number(1, 8) + text(7, graph) + text(8, number(2, 17)); }

// y[n, j] = max(0, x[n, 0] + (j - 1) * x[n, 1]), for j up to 2.
inline std::string dense_model(int64_t batch = -1) {
  return model(input("x", kFloat, {batch, 2}) + weights("w", 2, {1, 1, 1, -1, 0, 1}) + node("MatMul", {"x", "w"}, "h") +
               node("Relu", {"h"}, "y") + output("y"));
}

inline std::vector<float> dense_answer(const std::vector<float>& x) {
  std::vector<float> y;
  for (size_t i = 0; i < x.size(); i += 2) {
    for (const float weight : {-1.0F, 0.0F, 1.0F})
      y.push_back(x[i] + weight * x[i + 1] > 0 ? x[i] + weight * x[i + 1] : 0);
  }
  return y;
}

// y = -repeat(3 * relu(x)), where the middle step is a plugin's.
inline std::string plugin_model() {
  return model(input("x", kFloat, {-1, 2}) + node("Relu", {"x"}, "a") +
               node("Repeat", {"a"}, "b", real_attribute("scale", 3)) + node("Neg", {"b"}, "y") + output("y"));
}

inline std::vector<float> plugin_answer(const std::vector<float>& x) {
  std::vector<float> y;
  for (const float value : x) y.insert(y.end(), 2, value > 0 ? -3 * value : 0);
  return y;
}

// Small whole numbers, which every precision holds exactly.
inline std::vector<float> sample(int64_t count, int64_t seed = 0) {
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = static_cast<float>((i * 7 + seed * 3) % 23 - 9);
  return values;
}

}  // namespace tiny_onnx
