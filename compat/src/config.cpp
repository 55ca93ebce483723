#include "config.h"

#include <algorithm>

namespace camshaft::tensorrt {
namespace {

template <class T>
Shape listed(const T* data, int32_t count) {
  if (count < 0 || (data == nullptr && count > 0)) refuse("setShapeValues was given no values");
  return {data, data + count};
}

bool is_ordered(const std::pair<const std::string, Profile::Corners>& entry) {
  const auto& [low, typical, high] = entry.second;
  return low && typical && high && std::ranges::equal(*low, *typical, std::less_equal()) &&
         std::ranges::equal(*typical, *high, std::less_equal());
}

std::shared_ptr<const Profile> shared(const nvinfer1::IOptimizationProfile* profile) {
  return profile == nullptr ? nullptr : static_cast<const Profile*>(profile)->shared_from_this();
}

}  // namespace

bool Profile::setDimensions(const char* input, Selector select, const nvinfer1::Dims& dims) noexcept {
  return succeeds(logger_, [&] {
    const Shape shape = to_shape(dims);
    if (element_count(shape) < 0)
      refuse("a profile gives '" + text_of(input) + "' the shape " + shape_text(shape) + ": give real sizes");
    shapes[text_of(input)].at(static_cast<size_t>(select)) = shape;
  });
}

nvinfer1::Dims Profile::getDimensions(const char* input, Selector select) const noexcept {
  return attempt(logger_, kInvalidDims, [&] {
    const auto found = shapes.find(text_of(input));
    const std::optional<Shape> shape =
        found == shapes.end() ? std::nullopt : found->second.at(static_cast<size_t>(select));
    return shape ? to_dims(*shape) : kInvalidDims;
  });
}

bool Profile::setShapeValues(const char* input, Selector select, const int32_t* data, int32_t count) noexcept {
  return succeeds(logger_, [&] { values[text_of(input)].at(static_cast<size_t>(select)) = listed(data, count); });
}

bool Profile::setShapeValuesV2(const char* input, Selector select, const int64_t* data, int32_t count) noexcept {
  return succeeds(logger_, [&] { values[text_of(input)].at(static_cast<size_t>(select)) = listed(data, count); });
}

bool Profile::isValid() const noexcept {
  return std::ranges::all_of(shapes, is_ordered) && std::ranges::all_of(values, is_ordered);
}

int32_t Config::addOptimizationProfile(const nvinfer1::IOptimizationProfile* profile) noexcept {
  if (profile == nullptr) return -1;
  profiles.push_back(shared(profile));
  return getNbOptimizationProfiles() - 1;
}

bool Config::setCalibrationProfile(const nvinfer1::IOptimizationProfile* profile) noexcept {
  calibration_profile = shared(profile);
  return profile != nullptr;
}

nvinfer1::ITimingCache* Config::createTimingCache(const void* blob, size_t size) const noexcept {
  const auto* first = static_cast<const char*>(blob);
  return new (std::nothrow) TimingCache(std::make_shared<std::string>(first, blob == nullptr ? first : first + size));
}

bool Config::setTimingCache(const nvinfer1::ITimingCache& cache, bool /*ignore_mismatch*/) noexcept {
  timing_cache = std::make_unique<TimingCache>(static_cast<const TimingCache&>(cache).bytes);
  return true;
}

size_t Config::getMemoryPoolLimit(nvinfer1::MemoryPoolType pool) const noexcept {
  const auto found = pools_.find(pool);
  return found == pools_.end() ? SIZE_MAX : found->second;
}

}  // namespace camshaft::tensorrt
