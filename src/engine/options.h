// Everything that a user can set, for building and for loading. include/camshaft/camshaft.h describes each key.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/log.h"
#include "engine/picture.h"
#include "onnx/import.h"
#include "passes/pipeline.h"
#include "plan/plan.h"

namespace cam::engine {

struct DeviceChoice {
  enum class Kind { kAuto, kCpu, kCuda };
  Kind kind = Kind::kAuto;
  std::optional<int> ordinal;  // Without one: the GPU of the thread's current CUDA context, else the first.
};

enum class CalibrationMethod { kEntropy, kMinMax, kPercentile, kPlaceholder, kChannels };

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

struct Options {
  DeviceChoice device;
  int threads = 0;
  bool strict = false;
  bool reuse_plan = false;

  passes::Precision precision = passes::Precision::kAsModel;
  bool allow_tf32 = true;
  int optimization_level = 3;
  std::vector<std::string> targets;  // Empty: the device's.
  std::vector<onnx::ShapeProfile> profiles;
  int64_t max_batch = 0;
  std::vector<std::string> extra_outputs, dropped_outputs;
  plan::Pairs node_precisions, io_types, io_names, metadata;

  std::string timing_cache_path;
  std::vector<std::string> timing_cache_bytes;

  CalibrationMethod calibration_method = CalibrationMethod::kChannels;
  std::string calibration_cache_path;
  std::optional<std::string> calibration_cache_bytes;
  std::optional<double> max_error, tolerance;

  // Samples come from all three; see samples.h.
  std::vector<std::string> sample_paths;                                  // Each a folder or a file of samples.
  plan::Pairs sample_files;                                               // One sample: input name, or "", and file.
  std::function<std::optional<NamedTensors>(int64_t index)> next_sample;  // Nothing when there are no more.
  PictureOptions picture;

  onnx::CustomResolver resolve_custom;
  Log log;
};

// These throw ErrorKind::kInvalidArgument for an unknown key or a malformed value.
void set_option(Options& options, std::string_view key, std::string_view value);
void set_entry(Options& options, std::string_view key, const std::string& name, const std::string& value);
void set_bytes(Options& options, std::string_view key, std::string_view bytes);
void set_range(Options& options, int profile, onnx::InputRange range);

// The options that shape a plan, as it records them. Paths, the device and the threads are not among them.
plan::Pairs recorded_options(const Options& options);

// What compiling a plan's graph again has to repeat.
void restore_compile_options(Options& options, const plan::Pairs& recorded);

}  // namespace cam::engine
