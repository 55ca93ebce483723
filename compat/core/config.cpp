#include "core/config.h"

#include <algorithm>

#include "core/reports.h"

namespace camshaft::tensorrt {
namespace {

using nv::BuilderFlag;

bool is_ordered(const Shape& low, const Shape& typical, const Shape& high) {
  return std::ranges::equal(low, typical, std::less_equal()) && std::ranges::equal(typical, high, std::less_equal());
}

void check_sizes(Profile::Table table, const std::string& input, const Shape& sizes) {
  if (table == Profile::Table::kShapes && element_count(sizes) < 0) {
    refuse("a profile gives " + in_quotes(input) + " the shape " + shape_text(sizes) + ": give real sizes");
  }
}

}  // namespace

bool Profile::set(Table table, const std::string& input, nv::OptProfileSelector select, const Shape& sizes) {
  return client.succeeds([&] {
    check_sizes(table, input, sizes);
    corners_[{table, input}].at(static_cast<size_t>(select)) = sizes;
  });
}

void Profile::set(Table table, const std::string& input, const Range& range) {
  const auto& [low, typical, high] = range;
  if (!is_ordered(low, typical, high)) {
    refuse(in_quotes(input) + " was given min " + shape_text(low) + ", opt " + shape_text(typical) + " and max " +
           shape_text(high) + ": they must have the same rank, with min <= opt <= max on every axis");
  }
  check_sizes(table, input, low);
  corners_[{table, input}] = {low, typical, high};
}

std::optional<Shape> Profile::get(Table table, const std::string& input, nv::OptProfileSelector select) const {
  const auto found = corners_.find({table, input});
  const auto place = static_cast<size_t>(select);
  return found == corners_.end() || place >= found->second.size() ? std::nullopt : found->second[place];
}

std::optional<Range> Profile::range(Table table, const std::string& input) const {
  const auto found = corners_.find({table, input});
  if (found == corners_.end()) return {};
  const auto& [low, typical, high] = found->second;
  if (!low || !typical || !high) refuse("a profile must give " + in_quotes(input) + " all of kMIN, kOPT and kMAX");
  return Range{*low, *typical, *high};
}

std::vector<std::string> Profile::inputs() const {
  std::vector<std::string> names;
  for (const auto& entry : corners_) names.push_back(entry.first.second);
  return names;
}

bool Profile::is_valid() const {
  return std::ranges::all_of(corners_, [](const auto& entry) {
    const auto& [low, typical, high] = entry.second;
    return low && typical && high && is_ordered(*low, *typical, *high);
  });
}

uint64_t Config::pool_limit(nv::MemoryPoolType pool) const {
  const auto found = pool_limits.find(pool);
  return found != pool_limits.end() ? found->second : describe(Device()).memory_bytes;
}

int64_t Config::setting(const std::string& name) const {
  const auto found = settings.find(name);
  return found == settings.end() ? 0 : found->second;
}

std::vector<std::string> check_support(const Config& config, const std::string& fallback) {
  if (config.has(BuilderFlag::kSAFETY_SCOPE) || config.capability == nv::EngineCapability::kDLA_STANDALONE)
    decline(reason_for(nv::impl::Feature::kSafety));
  if (config.platform != nv::RuntimePlatform::kSAME_AS_BUILD)
    decline("camshaft runs only on Linux: leave the runtime platform as the build's");
  std::vector<std::string> warnings;
  if (config.capability == nv::EngineCapability::kSAFETY)
    warnings.emplace_back("camshaft is not certified for any safety use: this is an ordinary plan");
  if (config.device_type == nv::DeviceType::kDLA) {
    if (!config.has(BuilderFlag::kGPU_FALLBACK))
      decline("camshaft has no DLA back end: " + fallback + " to run on the GPU");
    warnings.emplace_back("camshaft has no DLA back end, so every layer falls back to the GPU");
  }
  if (config.has(BuilderFlag::kWEIGHT_STREAMING))
    warnings.emplace_back("camshaft streams no weights: they all stay on the device");
  return warnings;
}

bool is_refittable(const Config& config) {
  using enum BuilderFlag;
  return config.has(kREFIT) || config.has(kREFIT_IDENTICAL) || config.has(kREFIT_INDIVIDUAL) || config.has(kSTRIP_PLAN);
}

void write_config(const Config& config, Options& options) {
  options.set("tf32", config.has(BuilderFlag::kTF32) ? "true" : "false");
  options.set("optimization-level", std::to_string(std::min(config.optimization_level, 5)));
  if (is_refittable(config) && !config.has(BuilderFlag::kREFIT_INDIVIDUAL)) options.set("refit", "true");
  if (config.has(BuilderFlag::kSTRIP_PLAN)) options.set("strip-weights", "true");
  if (const auto limit = config.pool_limits.find(nv::MemoryPoolType::kWORKSPACE); limit != config.pool_limits.end())
    options.set("workspace-limit", std::to_string(std::min<uint64_t>(limit->second, INT64_MAX)));
  if (config.timing_cache && !config.has(BuilderFlag::kDISABLE_TIMING_CACHE))
    options.set_bytes("timing-cache", config.timing_cache->bytes);
}

}  // namespace camshaft::tensorrt
