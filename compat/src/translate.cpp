#include "translate.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <set>

namespace camshaft::tensorrt {
namespace {

using nvinfer1::BuilderFlag;
using Range = std::array<Shape, 3>;

constexpr std::pair<BuilderFlag, const char*> kRefusedFlags[] = {
    {BuilderFlag::kREFIT, "kREFIT: camshaft cannot refit a plan"},
    {BuilderFlag::kREFIT_IDENTICAL, "kREFIT_IDENTICAL: camshaft cannot refit a plan"},
    {BuilderFlag::kREFIT_INDIVIDUAL, "kREFIT_INDIVIDUAL: camshaft cannot refit a plan"},
    {BuilderFlag::kSTRIP_PLAN, "kSTRIP_PLAN: a plan always holds its weights"},
    {BuilderFlag::kWEIGHT_STREAMING, "kWEIGHT_STREAMING: camshaft keeps all weights on the device"},
    {BuilderFlag::kSAFETY_SCOPE, "kSAFETY_SCOPE: camshaft has no safety runtime"},
};

constexpr std::pair<nvinfer1::DataType, const char*> kPrecisions[] = {
    {nvinfer1::DataType::kFLOAT, "fp32"}, {nvinfer1::DataType::kHALF, "fp16"}, {nvinfer1::DataType::kBF16, "bf16"},
    {nvinfer1::DataType::kINT8, "int8"},  {nvinfer1::DataType::kFP8, "fp8"},
};

// By nvinfer1::CalibrationAlgoType.
constexpr std::array<const char*, 4> kCalibrationMethods = {"percentile", "entropy", "entropy", "minmax"};

void refuse_what_is_missing(const Config& config) {
  for (const auto& [flag, reason] : kRefusedFlags) {
    if (config.getFlag(flag)) refuse("BuilderFlag::" + std::string(reason) + "; clear the flag");
  }
  if (config.capability != nvinfer1::EngineCapability::kSTANDARD) refuse("camshaft builds only kSTANDARD engines");
  if (config.device_type == nvinfer1::DeviceType::kDLA && !config.getFlag(BuilderFlag::kGPU_FALLBACK)) {
    refuse("camshaft has no DLA back end: set BuilderFlag::kGPU_FALLBACK to run on the GPU");
  }
}

void set_tensor(Options& options, const NetworkTensor& tensor) {
  if ((tensor.formats & 1U) == 0)
    refuse("'" + tensor.name + "' must allow TensorFormat::kLINEAR, the only format camshaft has");
  // TensorRT would scale the values by the tensor's range; a plain cast would be silently different.
  if (tensor.dtype() == CAMSHAFT_INT8 && tensor.report().dtype >= CAMSHAFT_FLOAT8_E4M3) {
    refuse("'" + tensor.name + "' cannot be made kINT8: put a Q or DQ node at that end of the model");
  }
  if (tensor.dtype() != tensor.report().dtype)
    options.set_entry("io-type", tensor.onnx_name, dtype_name(tensor.dtype()));
  if (tensor.name != tensor.onnx_name) options.set_entry("io-name", tensor.onnx_name, tensor.name);
}

void set_tensors(Options& options, const NetworkState& network) {
  for (const NetworkTensor* tensor : network.inputs) set_tensor(options, *tensor);
  for (const NetworkTensor* tensor : network.outputs) {
    if (std::ranges::count(network.onnx_outputs, tensor) == 0) options.set("extra-output", tensor->onnx_name);
    set_tensor(options, *tensor);
  }
  for (const NetworkTensor* tensor : network.onnx_outputs) {
    if (!tensor->isNetworkOutput()) options.set("drop-output", tensor->onnx_name);
  }
}

std::string precision_of(const NetworkState& network, const Config& config) {
  if (network.is_strongly_typed) return "";
  if (config.getFlag(BuilderFlag::kINT8)) return "int8";
  if (config.getFlag(BuilderFlag::kFP8) && network.is_quantised) return "fp8";
  if (config.getFlag(BuilderFlag::kFP16)) return "fp16";
  return config.getFlag(BuilderFlag::kBF16) ? "bf16" : "";
}

void set_precision(Options& options, const NetworkState& network, const Config& config) {
  options.set("tf32", config.getFlag(BuilderFlag::kTF32) ? "true" : "false");
  const std::string precision = precision_of(network, config);
  if (precision.empty()) return;
  options.set("precision", precision);
  for (const NetworkLayer& layer : network.layers) {
    for (const auto& [type, name] : kPrecisions) {
      if (layer.pin() == type) options.set_entry("node-precision", layer.onnx_name(), name);
    }
  }
}

std::optional<Range> range_of(const NetworkTensor& tensor, const Profile& profile) {
  const auto& table = tensor.isShapeTensor() ? profile.values : profile.shapes;
  const auto found = table.find(tensor.name);
  if (found == table.end()) {
    const std::optional<Shape>& fixed = tensor.new_shape;
    if (!fixed || element_count(*fixed) < 0 || tensor.isShapeTensor()) return {};
    return Range{*fixed, *fixed, *fixed};
  }
  const auto& [low, typical, high] = found->second;
  if (!low || !typical || !high) refuse("a profile must give '" + tensor.name + "' all of kMIN, kOPT and kMAX");
  return Range{*low, *typical, *high};
}

void check_names(const NetworkState& network, const std::map<std::string, Profile::Corners>& table) {
  for (const auto& entry : table) {
    if (std::ranges::count(network.inputs, entry.first, &NetworkTensor::name) > 0) continue;
    std::string message = "a profile names '" + entry.first + "', but the inputs are";
    for (const NetworkTensor* input : network.inputs) message += " '" + input->name + "'";
    refuse(message);
  }
}

void set_profiles(Options& options, const NetworkState& network, const Config& config) {
  std::vector<std::shared_ptr<const Profile>> profiles = config.profiles;
  if (profiles.empty()) profiles.push_back(std::make_shared<Profile>(network.logger));
  int64_t freed_batch = 0;
  for (int index = 0; index < std::ssize(profiles); ++index) {
    check_names(network, profiles[index]->shapes);
    check_names(network, profiles[index]->values);
    for (const NetworkTensor* input : network.inputs) {
      const std::optional<Range> range = range_of(*input, *profiles[index]);
      if (!range) continue;
      const auto& [low, typical, high] = *range;
      options.set_range(index, input->onnx_name, low, typical, high);
      // Programs overwrite an input's shape to change the batch of a model that was exported at batch 1.
      const Shape& declared = input->report().shape;
      const Shape wanted = input->shape();
      if (!declared.empty() && !wanted.empty() && !high.empty() && declared[0] == 1 && wanted[0] != 1) {
        freed_batch = std::max(freed_batch, high[0]);
      }
    }
  }
  if (freed_batch > 0) options.set("max-batch", std::to_string(freed_batch));
}

// Ranges that were set by hand, as further lines of a calibration cache.
std::string with_ranges(std::string cache, const NetworkState& network) {
  for (const auto& [name, tensor] : network.tensors) {
    if (!tensor.largest_value) continue;
    if (cache.empty()) cache = "TRT-" + std::to_string(NV_TENSORRT_VERSION) + "-MinMaxCalibration";
    if (cache.back() != '\n') cache += '\n';
    std::array<char, 8> digits{};
    const char* end =
        std::to_chars(digits.begin(), digits.end(), std::bit_cast<uint32_t>(*tensor.largest_value / 127), 16).ptr;
    cache.append(name).append(": ").append(digits.cbegin(), end).append("\n");
  }
  return cache;
}

Shape calibration_shape(const NetworkTensor& input, const Config& config) {
  const Profile* profile = config.calibration_profile.get();
  if (profile == nullptr && !config.profiles.empty()) profile = config.profiles[0].get();
  if (profile != nullptr && !input.isShapeTensor()) {
    if (const std::optional<Range> range = range_of(input, *profile)) return (*range)[1];
  }
  Shape shape = input.shape();
  if (!shape.empty() && shape[0] < 0) shape[0] = config.calibrator->getBatchSize();
  if (element_count(shape) < 0)
    refuse("calibration needs the shape of '" + input.name + "': set a calibration profile");
  return shape;
}

bool next_batch(const NetworkState& network, const Config& config, int64_t index, Sample& sample) {
  std::vector<const char*> names(network.inputs.size());
  std::ranges::transform(network.inputs, names.begin(), &NetworkTensor::getName);
  std::vector<void*> addresses(names.size());
  if (!config.calibrator->getBatch(addresses.data(), names.data(), static_cast<int32_t>(names.size()))) {
    if (index == 0) refuse("the calibrator has no cache and getBatch gave no batch: check that it finds its data");
    return false;
  }
  for (size_t i = 0; i < names.size(); ++i) {
    const NetworkTensor& input = *network.inputs[i];
    if (addresses[i] == nullptr) refuse("getBatch returned true, but set no address for '" + input.name + "'");
    // Calibrators supply FP32 even where the input is FP16.
    const DataType dtype = input.dtype() == CAMSHAFT_FLOAT16 ? CAMSHAFT_FLOAT32 : input.dtype();
    sample.set(input.onnx_name, dtype, calibration_shape(input, config), addresses[i], CAMSHAFT_MEMORY_AUTO);
  }
  return true;
}

}  // namespace

void translate(Options& options, const NetworkState& network, const Config& config) {
  refuse_what_is_missing(config);
  set_tensors(options, network);
  set_precision(options, network, config);
  set_profiles(options, network, config);
  options.set("optimization-level", std::to_string(config.getBuilderOptimizationLevel()));
  if (config.timing_cache && !config.getFlag(BuilderFlag::kDISABLE_TIMING_CACHE)) {
    options.set_bytes("timing-cache", *config.timing_cache->bytes);
  }
}

bool takes_max_batch(const NetworkState& network, const Config& config) {
  return config.profiles.empty() && std::ranges::all_of(network.inputs, [](const NetworkTensor* input) {
           return input->isShapeTensor() || input->shape().empty() || input->shape()[0] <= 1;
         });
}

bool set_calibration(Options& options, const NetworkState& network, const Config& config) {
  if (precision_of(network, config) != "int8" || network.is_quantised) return false;
  size_t length = 0;
  const void* cached = config.calibrator == nullptr ? nullptr : config.calibrator->readCalibrationCache(length);
  if (config.calibrator != nullptr && (cached == nullptr || length == 0)) {
    options.set("calibration-method", kCalibrationMethods.at(static_cast<size_t>(config.calibrator->getAlgorithm())));
    options.set_samples([&](int64_t index, Sample& sample) { return next_batch(network, config, index, sample); });
    return true;
  }
  const std::string cache =
      with_ranges(cached == nullptr ? "" : std::string(static_cast<const char*>(cached), length), network);
  if (cache.empty()) {
    refuse(
        "BuilderFlag::kINT8 needs scales: call setInt8Calibrator, set the tensors' dynamic ranges, or export the model "
        "with Q/DQ nodes");
  }
  options.set_bytes("calibration-cache", cache);
  return false;
}

void explain_pinned_axes(const NetworkState& network, const Config& config) {
  for (const NetworkTensor* input : network.inputs) {
    const Shape declared = input->shape();
    for (size_t axis = 0; axis < declared.size(); ++axis) {
      std::set<int64_t> sizes;
      for (const auto& profile : config.profiles) {
        const std::optional<Range> range = declared[axis] < 0 ? range_of(*input, *profile) : std::nullopt;
        if (range) sizes.insert({(*range)[0].at(axis), (*range)[2].at(axis)});
      }
      if (sizes.size() != 1) continue;
      const std::string message = "the profile pins axis " + std::to_string(axis) + " of '" + input->name + "' to " +
                                  std::to_string(*sizes.begin()) + ", so the engine reports that size rather than -1 " +
                                  "and takes no other. To free it, make kMIN smaller than kMAX there";
      network.logger.log(Logger::Severity::kWARNING, in_tensorrt_terms(message).c_str());
    }
  }
}

}  // namespace camshaft::tensorrt
