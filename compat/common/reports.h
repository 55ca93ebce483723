// camshaft's JSON reports as plain data, and the conventions that trtexec and the NvInfer library share.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "camshaft/camshaft.hpp"

namespace camshaft::tensorrt {

// In the metadata of a plan whose batch comes from a maximum batch size. The Python module uses it too.
inline constexpr const char* kMaxBatchKey = "tensorrt.max_batch_size";

struct TensorReport {
  std::string name;
  DataType dtype = CAMSHAFT_FLOAT32;
  Shape shape;                          // -1 on a dynamic axis.
  std::vector<std::string> axis_names;  // Empty on a fixed axis.
  bool is_shape = false;
};

struct NodeReport {
  std::string name, op_type;
  std::vector<std::string> inputs, outputs;
};

struct ModelReport {
  std::vector<TensorReport> inputs, outputs;
  std::vector<NodeReport> nodes;
};

struct KernelReport {
  std::string layer_name;  // Its ONNX nodes, as TensorRT names a fused layer.
  std::string kind, tactic, precision;
  std::vector<std::string> nodes;
  double microseconds = 0;  // In a profile.
};

struct EngineReport {
  std::vector<KernelReport> kernels;
  int max_batch_size = 1;
};

struct DeviceReport {
  std::string name, target;
  int units = 0;
  int64_t memory_bytes = 0;
};

struct NamedShape {
  std::string name;
  Shape shape;
};

// Throws if the model cannot be imported.
ModelReport describe(const Model& model, const Options& options = {});
EngineReport describe(const Engine& engine);
DeviceReport describe(const Device& device);
std::string built_by(const Plan& plan);  // The release of camshaft.
std::vector<KernelReport> profile(Context& context, int repeats, Stream stream);
// Empty if the model builds with these options.
std::vector<std::string> obstacles(const Model& model, const Options& options = {});
std::vector<NamedShape> parse_shapes(const std::string& list);

bool has_quantize_nodes(const ModelReport& model);

// The type that an input or output has in TensorRT. Before version 9 there was no int64.
DataType io_type_for(DataType dtype, int major_version);

// As TensorRT's inspector writes them. A layer is a kernel.
std::string layer_information(const KernelReport& kernel, bool as_json);
std::string engine_information(const Engine& engine, const EngineReport& report, bool as_json);

// In quotes, with JSON's escapes.
std::string json_string(std::string_view text);

}  // namespace camshaft::tensorrt
