// What a program sets before it builds: profiles, the timing cache and the builder's configuration.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "NvInfer.h"
#include "support.h"

namespace camshaft::tensorrt {

class Profile final : public nvinfer1::IOptimizationProfile, public std::enable_shared_from_this<Profile> {
 public:
  using Selector = nvinfer1::OptProfileSelector;
  using Corners = std::array<std::optional<Shape>, 3>;

  explicit Profile(Logger& logger) : logger_(logger) {}

  bool setDimensions(const char* input, Selector select, const nvinfer1::Dims& dims) noexcept override;
  nvinfer1::Dims getDimensions(const char* input, Selector select) const noexcept override;
  bool setShapeValues(const char* input, Selector select, const int32_t* data, int32_t count) noexcept override;
  bool setShapeValuesV2(const char* input, Selector select, const int64_t* data, int32_t count) noexcept override;
  bool isValid() const noexcept override;

  std::map<std::string, Corners> shapes, values;

 private:
  Logger& logger_;
};

// A configuration keeps a handle of its own on the same bytes.
class TimingCache final : public nvinfer1::ITimingCache {
 public:
  explicit TimingCache(std::shared_ptr<std::string> shared) : bytes(std::move(shared)) {}

  nvinfer1::IHostMemory* serialize() const noexcept override { return host_memory(merge_timing_caches(*bytes, {})); }
  bool combine(const nvinfer1::ITimingCache& other, bool /*ignore_mismatch*/) noexcept override {
    *bytes = merge_timing_caches(*bytes, *static_cast<const TimingCache&>(other).bytes);
    return true;
  }
  bool reset() noexcept override {
    bytes->clear();
    return true;
  }

  std::shared_ptr<std::string> bytes;
};

class Config final : public nvinfer1::IBuilderConfig {
 public:
  void setFlags(nvinfer1::BuilderFlags value) noexcept override { flags_ = value; }
  nvinfer1::BuilderFlags getFlags() const noexcept override { return flags_; }
  int32_t addOptimizationProfile(const nvinfer1::IOptimizationProfile* profile) noexcept override;
  int32_t getNbOptimizationProfiles() const noexcept override { return static_cast<int32_t>(profiles.size()); }
  bool setCalibrationProfile(const nvinfer1::IOptimizationProfile* profile) noexcept override;
  void setInt8Calibrator(nvinfer1::IInt8Calibrator* value) noexcept override { calibrator = value; }
  nvinfer1::IInt8Calibrator* getInt8Calibrator() const noexcept override { return calibrator; }
  void setBuilderOptimizationLevel(int32_t level) noexcept override { level_ = std::min(level, 5); }
  int32_t getBuilderOptimizationLevel() const noexcept override { return level_; }
  nvinfer1::ITimingCache* createTimingCache(const void* blob, size_t size) const noexcept override;
  bool setTimingCache(const nvinfer1::ITimingCache& cache, bool ignore_mismatch) noexcept override;
  const nvinfer1::ITimingCache* getTimingCache() const noexcept override { return timing_cache.get(); }
  void setProgressMonitor(nvinfer1::IProgressMonitor* value) noexcept override { monitor = value; }
  void setDefaultDeviceType(nvinfer1::DeviceType value) noexcept override { device_type = value; }
  void setEngineCapability(nvinfer1::EngineCapability value) noexcept override { capability = value; }
  void setMemoryPoolLimit(nvinfer1::MemoryPoolType pool, size_t size) noexcept override { pools_[pool] = size; }
  size_t getMemoryPoolLimit(nvinfer1::MemoryPoolType pool) const noexcept override;

  std::vector<std::shared_ptr<const Profile>> profiles;
  std::shared_ptr<const Profile> calibration_profile;
  std::unique_ptr<TimingCache> timing_cache;
  nvinfer1::IInt8Calibrator* calibrator = nullptr;
  nvinfer1::IProgressMonitor* monitor = nullptr;
  nvinfer1::DeviceType device_type = nvinfer1::DeviceType::kGPU;
  nvinfer1::EngineCapability capability = nvinfer1::EngineCapability::kSTANDARD;

 private:
  nvinfer1::BuilderFlags flags_ = 1U << static_cast<uint32_t>(nvinfer1::BuilderFlag::kTF32);
  int32_t level_ = 3;
  std::map<nvinfer1::MemoryPoolType, size_t> pools_;
};

}  // namespace camshaft::tensorrt
