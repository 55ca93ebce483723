#include "build/used_files.h"

#include "calibrate/sample_files.h"
#include "onnx/model.h"

namespace cam::build {

std::vector<UsedFile> files_of(const Model& model) {
  std::vector<UsedFile> files = model.earlier_files;
  for (const std::string& path : onnx::describe(*model.parsed).external_files)
    files.emplace_back(path, "the model's weights");
  if (!model.parsed->bytes.view.empty()) files.emplace_back(model.parsed->name, "the model itself");
  return files;
}

std::vector<UsedFile> used_files(const Model* model, const Options& options) {
  std::vector<UsedFile> files = model != nullptr ? files_of(*model) : std::vector<UsedFile>();
  for (const auto& [input, path] : options.sample_files) files.emplace_back(path, "an input");
  for (const std::string& folder : options.sample_paths) {
    for (const std::string& path : calibrate::possible_samples(folder)) files.emplace_back(path, "a sample");
  }
  const auto add_cache = [&](const std::string& path, const char* role) {
    check_destination(path, files);
    files.emplace_back(path, role);
  };
  add_cache(options.calibration_cache_path, "the calibration cache");
  add_cache(options.timing_cache_path, "the timing cache");
  return files;
}

}  // namespace cam::build
