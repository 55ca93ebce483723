#include "building/translate.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>

#include "core/pinned_axes.h"
#include "core/rules.h"

namespace camshaft::tensorrt {
namespace {

using nv::BuilderFlag;

// By nv::CalibrationAlgoType.
constexpr std::array<const char*, 4> kCalibrationMethods = {"percentile", "entropy", "entropy", "minmax"};

}  // namespace

Translation::Translation(NetworkDefinition& network, const Config& config, int max_batch)
    : network_(network),
      client_(network.client),
      config_(config),
      max_batch_(std::max(max_batch, 1)),
      assembled_(network.assemble()),
      warnings_(check_support(config, "set " + client_.enumerator("BuilderFlag", "GPU_FALLBACK"))) {
  for (NetworkTensor* tensor : network.inputs) inputs_.push_back(edge_of(*tensor));
  for (NetworkTensor* tensor : network.outputs) outputs_.push_back(edge_of(*tensor));
  for (Edge& input : inputs_) input.is_shape = assembled_.shape_inputs.contains(input.tensor);
}

Translation::Edge Translation::edge_of(NetworkTensor& tensor) {
  Edge edge{&tensor, tensor.native_type(), tensor.edge_type(), tensor.native_shape()};
  if (tensor.has_freed_batch) edge.shape = *tensor.given_shape;
  return edge;
}

void Translation::write_edges(Options& options) const {
  for (const std::vector<Edge>* edges : {&inputs_, &outputs_}) {
    for (const Edge& edge : *edges) {
      const std::string& name = edge.tensor->name();
      if ((edge.tensor->formats & nv::impl::bit(nv::TensorFormat::kLINEAR)) == 0) {
        decline(in_quotes(name) + " must allow " + client_.enumerator("TensorFormat", "LINEAR") +
                ", the only format camshaft has");
      }
      set_io_type(options, name, edge.own, edge.passed);
    }
  }
  for (const Edge& output : outputs_) {
    if (network_.has_implicit_batch() && max_batch_ > 1 && output.shape[0] == 1) {
      decline("the output " + in_quotes(output.tensor->name()) +
              " is the same for every sample: build with a batch of 1, or an explicit batch");
    }
  }
}

std::string Translation::precision() const {
  return network_.is_strongly_typed() ? "" : precision_for(config_.flags, network_.has_quantize_layers());
}

void Translation::write_precision(Options& options) const {
  if (precision().empty()) return;
  options.set("precision", precision());
  for (const Layer* layer : assembled_.layers) {
    const std::string pin = layer->pin() ? precision_name(*layer->pin()) : "";
    if (!pin.empty()) options.set_entry("node-precision", layer->name(), pin);
  }
}

void Translation::write_refit(Options& options) const {
  NetworkNotes notes = assembled_.notes;
  if (config_.has(BuilderFlag::kREFIT_INDIVIDUAL)) {
    for (const std::string& name : network_.refittable_weights) options.set("refit-weight", name);
  }
  if (!is_refittable(config_)) notes.weights.clear();
  if (notes != NetworkNotes()) keep_in_plan(options, notes);
}

std::optional<Range> Translation::range_of(const Edge& input, const Profile* profile) const {
  if (network_.has_implicit_batch()) {
    Range range = {input.shape, input.shape, input.shape};
    range[0][0] = 1;
    range[1][0] = range[2][0] = input.shape[0] < 0 ? max_batch_ : 1;
    return range;
  }
  const auto table = input.is_shape ? Profile::Table::kValues : Profile::Table::kShapes;
  if (std::optional<Range> range = profile == nullptr ? std::nullopt : profile->range(table, input.tensor->name()))
    return range;
  if (!input.tensor->has_freed_batch || element_count(input.shape) < 0) return {};
  return Range{input.shape, input.shape, input.shape};
}

void Translation::write_profiles(Options& options) const {
  int64_t freed_batch = 0;
  const int count = network_.has_implicit_batch() ? 0 : static_cast<int>(config_.profiles.size());
  for (int index = 0; index < std::max(count, 1); ++index) {
    const Profile* profile = index < count ? config_.profiles[index].get() : nullptr;
    for (const std::string& name : profile == nullptr ? std::vector<std::string>() : profile->inputs()) {
      if (std::ranges::count(network_.inputs, name, &NetworkTensor::name) > 0) continue;
      std::string message = "profile " + std::to_string(index) + " names " + in_quotes(name) + ", but the inputs are";
      for (const NetworkTensor* input : network_.inputs) message += " " + in_quotes(input->name());
      refuse(message);
    }
    for (const Edge& input : inputs_) {
      std::optional<Range> range = range_of(input, profile);
      if (!range) continue;
      for (size_t place = 0; frees_minimums && place < (*range)[0].size(); ++place) {
        int64_t& least = (*range)[0][place];
        if (least > 0 && least < (*range)[1][place]) least = 0;  // As small as the model can take.
      }
      options.set_range(index, input.tensor->name(), (*range)[0], (*range)[1], (*range)[2]);
      if (input.tensor->has_freed_batch && !(*range)[2].empty()) freed_batch = std::max(freed_batch, (*range)[2][0]);
    }
  }
  if (freed_batch > 0) options.set("max-batch", std::to_string(freed_batch));
  if (network_.has_implicit_batch()) options.set_entry("metadata", kMaxBatchKey, std::to_string(max_batch_));
}

void Translation::write(Options& options) const {
  write_edges(options);
  write_precision(options);
  write_refit(options);
  write_profiles(options);
  write_config(config_, options);
}

bool Translation::may_take_max_batch() const {
  return max_batch_ > 1 && !network_.has_implicit_batch() && config_.profiles.empty() &&
         std::ranges::all_of(
             inputs_, [](const Edge& input) { return input.is_shape || input.shape.empty() || input.shape[0] <= 1; });
}

// Ranges that were set by hand, as further lines of a calibration cache.
std::string Translation::with_ranges(std::string cache) const {
  for (const NetworkTensor& tensor : network_.tensors) {
    if (!tensor.range) continue;
    if (cache.empty()) cache = "TRT-" + std::to_string(client_.version.code()) + "-MinMaxCalibration";
    if (cache.back() != '\n') cache += '\n';
    const float scale = std::max(std::abs(tensor.range->first), std::abs(tensor.range->second)) / 127;
    std::array<char, 8> digits{};
    const char* end = std::to_chars(digits.begin(), digits.end(), std::bit_cast<uint32_t>(scale), 16).ptr;
    cache.append(tensor.name()).append(": ").append(digits.cbegin(), end).append("\n");
  }
  return cache;
}

Shape Translation::calibration_shape(const Edge& input) const {
  const Profile* profile = config_.calibration_profile.get();
  if (profile == nullptr && !config_.profiles.empty()) profile = config_.profiles[0].get();
  if (profile != nullptr && !input.is_shape && !network_.has_implicit_batch()) {
    if (const std::optional<Range> range = range_of(input, profile)) return (*range)[1];
  }
  Shape shape = input.shape;
  if (!shape.empty() && shape[0] < 0) shape[0] = config_.calibrator->getBatchSize();
  // A calibrator's batch may be larger than the engine's, whose share of it is then taken.
  if (network_.has_implicit_batch()) shape[0] = std::min<int64_t>(shape[0], max_batch_);
  if (element_count(shape) < 0)
    refuse("calibration needs the shape of " + in_quotes(input.tensor->name()) + ": set a calibration profile");
  return shape;
}

bool Translation::next_batch(int64_t index, Sample& sample) const {
  std::vector<const char*> names;
  for (const Edge& input : inputs_) names.push_back(input.tensor->name().c_str());
  std::vector<void*> addresses(names.size());
  const std::string call = client_.spell("getBatch", "get_batch");
  if (!config_.calibrator->getBatch(addresses.data(), names.data(), static_cast<int32_t>(names.size()))) {
    if (index == 0) refuse("the calibrator has no cache and " + call + " gave no batch: check that it finds its data");
    return false;
  }
  for (size_t i = 0; i < names.size(); ++i) {
    if (addresses[i] == nullptr) refuse(call + " gave a batch, but no address for " + in_quotes(names[i]));
    // Calibrators supply FP32 even where the input is FP16.
    const DataType dtype = inputs_[i].passed == CAMSHAFT_FLOAT16 ? CAMSHAFT_FLOAT32 : inputs_[i].passed;
    sample.set(names[i], dtype, calibration_shape(inputs_[i]), addresses[i], CAMSHAFT_MEMORY_AUTO);
  }
  return true;
}

void Translation::write_calibration(Options& options) {
  if (precision() != "int8" || network_.has_quantize_layers()) return;
  nv::IInt8Calibrator* calibrator = config_.calibrator;
  size_t length = 0;
  const void* cached = calibrator == nullptr ? nullptr : calibrator->readCalibrationCache(length);
  std::string cache = cached == nullptr ? "" : std::string(static_cast<const char*>(cached), length);
  if (calibrator != nullptr) {
    // The build asks for them only if there is no cache, or it was made with other weights.
    options.set("calibration-method", kCalibrationMethods.at(static_cast<size_t>(calibrator->getAlgorithm())));
    options.set_samples(
        [this](int64_t index, Sample& sample) { return has_calibrated_ = true, next_batch(index, sample); });
    if (cache.empty()) return;
  }
  cache = with_ranges(std::move(cache));
  if (cache.empty()) {
    refuse(client_.enumerator("BuilderFlag", "INT8") +
           " needs scales: " + client_.spell("call setInt8Calibrator", "set config.int8_calibrator") +
           ", set the tensors' dynamic ranges, or export the model with Q/DQ nodes");
  }
  options.set_bytes("calibration-cache", cache);
}

bool Translation::write_ranges_over(const std::string& scales, Options& options) const {
  const std::string cache = with_ranges(scales);
  if (cache != scales) options.set_bytes("calibration-cache", cache);
  return cache != scales;
}

void Translation::explain_pinned_axes() const {
  if (network_.has_implicit_batch()) return;
  for (const Edge& input : inputs_) {
    if (std::ranges::none_of(input.shape, [](int64_t size) { return size < 0; })) continue;
    std::vector<Shape> corners;
    for (const auto& profile : config_.profiles) {
      if (const std::optional<Range> range = range_of(input, profile.get()))
        corners.insert(corners.end(), range->begin(), range->end());
    }
    const std::string warning = pinned_axes_warning(input.tensor->name(), input.shape, corners);
    if (!warning.empty())
      client_.warn(warning + ". To free it, make " + client_.spell("kMIN smaller than kMAX", "min smaller than max") +
                   " there");
  }
}

}  // namespace camshaft::tensorrt
