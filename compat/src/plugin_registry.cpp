#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <mutex>

#include "plugin.h"
#include "support.h"

// Registers the creators that a library lists rather than registering them itself. trtexec looks it up by name.
extern "C" TENSORRTAPI void camshaft_register_creators_of(void* library) noexcept;

namespace camshaft::tensorrt {
namespace {

using nvinfer1::IPluginCreator;
using Key = std::array<std::string, 3>;  // Name, version, namespace.

class Registry final : public nvinfer1::IPluginRegistry {
 public:
  bool registerCreator(IPluginCreator& creator, const char* name_space) noexcept override {
    const std::lock_guard lock(mutex_);
    const Key key = {text_of(creator.getPluginName()), text_of(creator.getPluginVersion()), text_of(name_space)};
    if (std::ranges::count(keys_, key) > 0) return false;
    creator.setPluginNamespace(name_space == nullptr ? "" : name_space);
    camshaft_custom_op op = custom_op_for(creator);
    op.domain = key[2].c_str();
    if (camshaft_register_custom_op(&op) != CAMSHAFT_OK) return false;
    keys_.push_back(key);
    creators_.push_back(&creator);
    return true;
  }

  bool deregisterCreator(const IPluginCreator& creator) noexcept override {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find(creators_, &creator);
    if (found == creators_.end()) return false;
    const auto key = keys_.begin() + (found - creators_.begin());
    camshaft_unregister_custom_op((*key)[0].c_str(), (*key)[1].c_str(), (*key)[2].c_str());
    keys_.erase(key);
    creators_.erase(found);
    return true;
  }

  IPluginCreator* const* getPluginCreatorList(int32_t* count) const noexcept override {
    const std::lock_guard lock(mutex_);
    if (count != nullptr) *count = static_cast<int32_t>(creators_.size());
    return creators_.data();
  }

  IPluginCreator* getPluginCreator(const char* name, const char* version, const char* name_space) noexcept override {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find(keys_, Key{text_of(name), text_of(version), text_of(name_space)});
    return found == keys_.end() ? nullptr : creators_[found - keys_.begin()];
  }

  PluginLibraryHandle loadLibrary(const char* path) noexcept override {
    void* library = dlopen(path, RTLD_NOW);
    Logger* logger = nvinfer1::getLogger();
    // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps the message for each thread.
    if (library == nullptr && logger != nullptr) logger->log(Logger::Severity::kERROR, dlerror());
    if (library != nullptr) camshaft_register_creators_of(library);
    return library;
  }

 private:
  mutable std::mutex mutex_;
  std::vector<Key> keys_;  // One for each creator.
  std::vector<IPluginCreator*> creators_;
};

template <class Creator>
void register_listed(void* library, const char* function_name) {
  const auto list = reinterpret_cast<Creator* const* (*)(int32_t&)>(dlsym(library, function_name));
  int32_t count = 0;
  Creator* const* creators = list == nullptr ? nullptr : list(count);
  for (int32_t i = 0; creators != nullptr && i < count; ++i) {
    auto& creator = static_cast<IPluginCreator&>(*creators[i]);
    getPluginRegistry()->registerCreator(creator, creator.getPluginNamespace());
  }
}

}  // namespace
}  // namespace camshaft::tensorrt

// Never destroyed: creators deregister while the process exits.
nvinfer1::IPluginRegistry* getPluginRegistry() noexcept {
  static auto* registry = new (std::nothrow) camshaft::tensorrt::Registry;
  return registry;
}

void camshaft_register_creators_of(void* library) noexcept {
  camshaft::tensorrt::register_listed<nvinfer1::IPluginCreatorInterface>(library, "getCreators");
  camshaft::tensorrt::register_listed<nvinfer1::IPluginCreator>(library, "getPluginCreators");
}
