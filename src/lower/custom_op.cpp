#include "lower/custom_op.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "base/error.h"

namespace cam::lower {
namespace {

struct Registry {
  std::mutex lock;
  std::map<std::array<std::string, 3>, CustomFactory> factories;
};

// Never destroyed: a factory's code may be in a library that is unloaded first.
Registry& registry() {
  static auto* const all = new Registry;
  return *all;
}

CustomFactory find_factory(const ir::Custom& op) {
  const std::lock_guard guard(registry().lock);
  const auto found = registry().factories.find({op.domain, op.name, op.version});
  return found != registry().factories.end() ? found->second : nullptr;
}

}  // namespace

void register_custom_op(const std::string& domain, const std::string& name, const std::string& version,
                        CustomFactory factory) {
  const std::lock_guard guard(registry().lock);
  registry().factories[{domain, name, version}] = std::move(factory);
}

bool has_custom_op(const ir::Custom& op) { return find_factory(op) != nullptr; }

bool has_custom_op_named(const std::string& name) {
  const std::lock_guard guard(registry().lock);
  return std::ranges::any_of(registry().factories,
                             [&](const auto& entry) { return entry.first[1] == name && entry.second != nullptr; });
}

std::unique_ptr<CustomKernel> create_custom_kernel(const ir::Custom& op, bool on_gpu) {
  const CustomFactory factory = find_factory(op);
  if (!factory) {
    fail(ErrorKind::kUnsupported, "the custom operator '{}' (version '{}') is not registered; load its library first",
         op.name, op.version);
  }
  return factory(op, on_gpu);
}

}  // namespace cam::lower
