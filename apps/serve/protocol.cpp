#include "protocol.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>
#include <nlohmann/json.hpp>

namespace serve {
namespace {

using camshaft::DataType;
using Json = nlohmann::json;

// A tensor's data may nest as deep as its rank, inside three levels of envelope.
constexpr int kMaxNesting = CAMSHAFT_MAX_RANK + 4;
constexpr size_t kLongestQuote = 200;

// By camshaft_dtype.
constexpr const char* kTypeNames[] = {"BOOL",   "INT8",     "UINT8",    "INT16", "UINT16", "INT32", "UINT32", "INT64",
                                      "UINT64", "FP8_E4M3", "FP8_E5M2", "FP16",  "BF16",   "FP32",  "FP64"};

bool is_float(DataType dtype) { return dtype >= CAMSHAFT_FLOAT8_E4M3; }
bool is_signed(DataType dtype) { return kTypeNames[dtype][0] == 'I'; }

[[noreturn]] void refuse(const std::string& message) { throw camshaft::Error(CAMSHAFT_INVALID_ARGUMENT, message); }

std::string dump(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }
std::string shortened(const std::string& text) {
  return text.size() > kLongestQuote ? text.substr(0, kLongestQuote) + "..." : text;
}

void check_nesting(std::string_view text) {
  int64_t depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') in_string = !in_string;
    if (in_string) {
      if (text[i] == '\\') ++i;
    } else if (text[i] == ']' || text[i] == '}') {
      --depth;
    } else if ((text[i] == '[' || text[i] == '{') && ++depth > kMaxNesting) {
      refuse("the JSON nests more than " + std::to_string(kMaxNesting) + " levels deep");
    }
  }
}

Json parse(std::string_view text) {
  check_nesting(text);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    // The library's message starts with its own name for the error, in brackets.
    const std::string message = error.what();
    const bool is_not_finite = text.find("NaN") != std::string::npos || text.find("Infinity") != std::string::npos;
    refuse("the request is not valid JSON: " + shortened(message.substr(message.find("] ") + 2)) +
           (is_not_finite ? ". Send NaN and the infinities in a binary tensor" : ""));
  }
}

// Null if it is absent, or if `object` is not an object.
const Json& member(const Json& object, const char* key) {
  static const Json kAbsent;
  const auto found = object.find(key);
  return found == object.end() ? kAbsent : *found;
}

bool flag(const Json& owner, const char* key, bool fallback) {
  const Json& value = member(member(owner, "parameters"), key);
  if (!value.is_null() && !value.is_boolean()) refuse(std::string("the parameter '") + key + "' must be true or false");
  return value.is_null() ? fallback : value.get<bool>();
}

int find_tensor(const Json& entry, const std::vector<TensorInfo>& tensors, const std::string& kind) {
  const Json& name = member(entry, "name");
  if (!name.is_string()) refuse("each " + kind + " must be an object with a 'name'");
  const auto found = std::ranges::find(tensors, name.get_ref<const std::string&>(), &TensorInfo::name);
  if (found == tensors.end()) {
    std::string names;
    for (const TensorInfo& tensor : tensors) names += (names.empty() ? "'" : ", '") + tensor.name + "'";
    refuse("no " + kind + " is named '" + shortened(name.get<std::string>()) + "'; there are " + names);
  }
  for (const char* extension : {"shared_memory_region", "classification"}) {
    if (member(member(entry, "parameters"), extension).is_null()) continue;
    refuse(kind + " '" + found->name + "' has the parameter '" + extension + "', which this server lacks");
  }
  return static_cast<int>(found - tensors.begin());
}

// ---- Inputs

camshaft::Shape read_shape(const Json& sizes) {
  const auto is_size = [](const Json& size) { return size.is_number_unsigned() && size.get<uint64_t>() <= INT64_MAX; };
  if (!sizes.is_array() || sizes.size() > CAMSHAFT_MAX_RANK || !std::all_of(sizes.begin(), sizes.end(), is_size)) {
    refuse("its 'shape' must be a list of at most " + std::to_string(CAMSHAFT_MAX_RANK) + " sizes, none negative");
  }
  return sizes.get<camshaft::Shape>();
}

template <class Visit>
void for_each_leaf(const Json& data, const Visit& visit) {
  for (const Json& item : data) {
    if (item.is_array()) {
      for_each_leaf(item, visit);
    } else {
      visit(item);
    }
  }
}

[[noreturn]] void refuse_value(const Json& value, DataType dtype) {
  refuse("its data holds " + shortened(dump(value)) + ", which is not a value of " + kTypeNames[dtype]);
}

uint64_t integer_bits(const Json& value, DataType dtype) {
  if (dtype == CAMSHAFT_BOOL && value.is_boolean()) return value.get<bool>() ? 1 : 0;
  if (value.is_number_float()) {  // Some clients write 1 as 1.0. Past this size, such a number may have been rounded.
    const auto real = value.get<double>();
    if (std::abs(real) >= 0x1p53 || real != std::trunc(real)) refuse_value(value, dtype);
    return integer_bits(real < 0 ? Json(static_cast<int64_t>(real)) : Json(static_cast<uint64_t>(real)), dtype);
  }
  if (!value.is_number_integer()) refuse_value(value, dtype);
  const int bits = dtype == CAMSHAFT_BOOL ? 1 : 8 * camshaft::dtype_bytes(dtype) - (is_signed(dtype) ? 1 : 0);
  const uint64_t largest = UINT64_MAX >> (64 - bits);
  const auto number = value.get<uint64_t>();
  const bool is_negative = !value.is_number_unsigned() && number != 0;
  if (is_negative ? !is_signed(dtype) || ~number > largest : number > largest) refuse_value(value, dtype);
  return number;
}

std::vector<char> read_data(const Json& data, DataType dtype, int64_t count) {
  if (!data.is_array()) refuse("it has neither a list of 'data' nor the parameter 'binary_data_size'");
  int64_t found = 0;
  for_each_leaf(data, [&](const Json& /*value*/) { ++found; });
  if (found != count)
    refuse("its shape has " + std::to_string(count) + " elements, but its data has " + std::to_string(found));
  const int width = camshaft::dtype_bytes(dtype);
  std::vector<char> bytes(count * width);
  if (!is_float(dtype)) {
    char* next = bytes.data();
    for_each_leaf(data, [&](const Json& value) {
      const uint64_t bits = integer_bits(value, dtype);
      std::memcpy(std::exchange(next, next + width), &bits, width);
    });
    return bytes;
  }
  std::vector<double> numbers;
  numbers.reserve(count);
  for_each_leaf(data, [&](const Json& value) {
    if (!value.is_number()) refuse_value(value, dtype);
    numbers.push_back(value.get<double>());
  });
  camshaft::convert(bytes.data(), dtype, numbers.data(), CAMSHAFT_FLOAT64, count);
  std::vector<double> rounded(count);
  camshaft::convert(rounded.data(), CAMSHAFT_FLOAT64, bytes.data(), dtype, count);
  const auto overflow = std::ranges::find_if(rounded, [](double value) { return !std::isfinite(value); });
  if (overflow != rounded.end()) refuse_value(numbers[overflow - rounded.begin()], dtype);
  return bytes;
}

// Takes its bytes, if it has any, from the front of `binary`.
camshaft::HostView read_input(const Json& entry, const TensorInfo& info, std::string_view& binary,
                              Inference& inference) {
  const Json& type = member(entry, "datatype");
  if (type != kTypeNames[info.dtype]) {
    refuse("its 'datatype' is " + shortened(dump(type)) + ", but the model takes " + kTypeNames[info.dtype]);
  }
  const camshaft::Shape shape = read_shape(member(entry, "shape"));
  const int64_t count = camshaft::element_count(shape);
  const int64_t bytes = camshaft::element_count({count, camshaft::dtype_bytes(info.dtype)});
  if (bytes < 0) refuse("its shape, " + camshaft::shape_text(shape) + ", is too large");
  const Json& size = member(member(entry, "parameters"), "binary_data_size");
  if (size.is_null()) {
    const auto& data = inference.decoded.emplace_back(read_data(member(entry, "data"), info.dtype, count));
    return camshaft::host_view(info.dtype, shape, data.data());
  }
  if (!member(entry, "data").is_null()) refuse("it has both 'data' and 'binary_data_size'");
  if (!size.is_number_unsigned() || size.get<uint64_t>() != static_cast<uint64_t>(bytes)) {
    refuse("its shape takes " + std::to_string(bytes) + " bytes, but 'binary_data_size' is " + shortened(dump(size)));
  }
  if (std::ssize(binary) < bytes) {
    refuse("it takes " + std::to_string(bytes) + " bytes, but the body has only " + std::to_string(binary.size()) +
           " left");
  }
  return camshaft::host_view(info.dtype, shape, std::exchange(binary, binary.substr(bytes)).data());
}

void read_inputs(const Json& entries, const ModelInfo& model, std::string_view binary, Inference& inference) {
  if (!entries.is_array()) refuse("the request must be an object with a list of 'inputs'");
  inference.inputs.resize(model.inputs.size());
  std::vector<bool> given(model.inputs.size());
  for (const Json& entry : entries) {
    const int input = find_tensor(entry, model.inputs, "input");
    try {
      if (given[input]) refuse("it is given twice");
      given[input] = true;
      inference.inputs[input] = read_input(entry, model.inputs[input], binary, inference);
    } catch (const camshaft::Error& error) {
      refuse("input '" + model.inputs[input].name + "': " + error.what());
    }
  }
  for (size_t input = 0; input < given.size(); ++input) {
    if (!given[input]) refuse("input '" + model.inputs[input].name + "' is missing");
  }
  if (!binary.empty()) refuse("the body has " + std::to_string(binary.size()) + " bytes that belong to no input");
}

Reply read_reply(const Json& request, const ModelInfo& model) {
  Reply reply;
  const Json& id = member(request, "id");
  if (!id.is_null() && !id.is_string()) refuse("the request's 'id' must be a string");
  if (id.is_string()) reply.id = dump(id);
  const bool is_binary = flag(request, "binary_data_output", false);
  const Json& entries = member(request, "outputs");
  if (!entries.is_null() && !entries.is_array()) refuse("the request's 'outputs' must be a list");
  for (const Json& entry : entries) {
    const int output = find_tensor(entry, model.outputs, "output");
    if (std::ranges::count(reply.outputs, output, &WantedOutput::output) > 0) {
      refuse("output '" + model.outputs[output].name + "' is asked for twice");
    }
    reply.outputs.push_back({output, flag(entry, "binary_data", is_binary)});
  }
  for (int output = 0; entries.empty() && output < std::ssize(model.outputs); ++output) {
    reply.outputs.push_back({output, is_binary});
  }
  return reply;
}

size_t json_length(const Request& request) {
  const std::string& text = request.json_length;
  size_t length = request.body.size();
  const auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), length);
  if (!text.empty() && (status != std::errc() || end != text.data() + text.size() || length > request.body.size())) {
    refuse(std::string(kJsonLengthHeader) + " must be a number no larger than the body's size");
  }
  return length;
}

// ---- Outputs

// JSON has no word for NaN and the infinities, so they are spelt as Python and Triton's client read them.
template <class T>
void append_numbers(std::string& text, const camshaft::HostView& view, DataType wide, int64_t count) {
  std::vector<T> numbers(count);
  if (count > 0) camshaft::convert(numbers.data(), wide, view.data, view.dtype, count);
  for (int64_t i = 0; i < count; ++i) {
    if (i > 0) text += ',';
    char digits[32];
    if (view.dtype == CAMSHAFT_BOOL) {
      text += numbers[i] != 0 ? "true" : "false";
    } else if (std::isfinite(numbers[i])) {
      text.append(digits, std::to_chars(digits, std::end(digits), numbers[i]).ptr);
    } else {
      text += std::isnan(numbers[i]) ? "NaN" : (numbers[i] > 0 ? "Infinity" : "-Infinity");
    }
  }
}

void append_data(std::string& text, const camshaft::HostView& view, int64_t count) {
  if (view.dtype == CAMSHAFT_FLOAT64) return append_numbers<double>(text, view, CAMSHAFT_FLOAT64, count);
  if (view.dtype == CAMSHAFT_UINT64) return append_numbers<uint64_t>(text, view, CAMSHAFT_UINT64, count);
  if (is_float(view.dtype)) return append_numbers<float>(text, view, CAMSHAFT_FLOAT32, count);
  append_numbers<int64_t>(text, view, CAMSHAFT_INT64, count);
}

Json describe(const std::vector<TensorInfo>& tensors, const char* type_key, const char* type_prefix,
              const char* shape_key) {
  Json list = Json::array();
  for (const TensorInfo& tensor : tensors) {
    Json& entry = list.emplace_back();
    entry["name"] = tensor.name;
    entry[type_key] = std::string(type_prefix) + kTypeNames[tensor.dtype];
    entry[shape_key] = tensor.shape;
  }
  return list;
}

}  // namespace

std::string json_string(std::string_view text) { return dump(std::string(text)); }

Response error_response(int status, const std::string& message) {
  Response response{status, R"({"error":)" + json_string(message) + "}"};
  if (status == kTooManyRequests || status == kUnavailable) response.headers.emplace_back("Retry-After", "1");
  if (status == kUnauthorized) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  return response;
}

Inference decode_inference(const ModelInfo& model, const Request& request) {
  const std::string_view body = request.body;
  const size_t length = json_length(request);
  const Json json = parse(body.substr(0, length));
  Inference inference;
  read_inputs(member(json, "inputs"), model, body.substr(length), inference);
  inference.reply = read_reply(json, model);
  return inference;
}

Response encode_inference(const ModelInfo& model, const Reply& reply, const camshaft::Outputs& outputs) {
  Response response;
  std::string& text = response.body;
  text = R"({"model_name":)" + json_string(model.name) + R"(,"model_version":)" + json_string(kModelVersion);
  if (!reply.id.empty()) text += R"(,"id":)" + reply.id;
  text += R"(,"outputs":[)";
  std::vector<std::string_view> binary;
  for (const WantedOutput& wanted : reply.outputs) {
    const camshaft::HostView& view = outputs[wanted.output];
    const camshaft::Shape shape = camshaft::from_c_shape(view.shape);
    const int64_t count = camshaft::element_count(shape);
    if (&wanted != reply.outputs.data()) text += ',';
    text += R"({"name":)" + json_string(model.outputs[wanted.output].name) + R"(,"datatype":")" +
            kTypeNames[view.dtype] + R"(","shape":)" + dump(shape);
    if (wanted.is_binary) {
      binary.emplace_back(static_cast<const char*>(view.data), count * camshaft::dtype_bytes(view.dtype));
      text += R"(,"parameters":{"binary_data_size":)" + std::to_string(binary.back().size()) + "}}";
    } else {
      text += R"(,"data":[)";
      append_data(text, view, count);
      text += "]}";
    }
  }
  text += "]}";
  if (binary.empty()) return response;
  response.content_type = "application/octet-stream";
  response.headers.emplace_back(kJsonLengthHeader, std::to_string(text.size()));
  for (const std::string_view bytes : binary) text += bytes;
  return response;
}

std::string server_metadata() {
  return R"({"name":"camshaft","version":)" + json_string(camshaft::version()) +
         R"(,"extensions":["binary_tensor_data","model_configuration"]})";
}

std::string model_metadata(const ModelInfo& model) {
  return dump({{"name", model.name},
               {"versions", Json::array({kModelVersion})},
               {"platform", "camshaft_plan"},
               {"inputs", describe(model.inputs, "datatype", "", "shape")},
               {"outputs", describe(model.outputs, "datatype", "", "shape")}});
}

// A max_batch_size of 0 tells a client that the dims are whole shapes.
std::string model_config(const ModelInfo& model) {
  return dump({{"name", model.name},
               {"platform", "camshaft_plan"},
               {"backend", "camshaft"},
               {"max_batch_size", 0},
               {"input", describe(model.inputs, "data_type", "TYPE_", "dims")},
               {"output", describe(model.outputs, "data_type", "TYPE_", "dims")},
               {"parameters", Json::object()}});
}

std::string model_index(const std::vector<std::string>& names) {
  Json list = Json::array();
  for (const std::string& name : names)
    list.push_back({{"name", name}, {"version", kModelVersion}, {"state", "READY"}});
  return dump(list);
}

}  // namespace serve
