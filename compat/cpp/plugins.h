// A C++ program's plugins and creators as the core's.
#pragma once

#include "NvInferRuntimePlugin.h"
#include "plugins/plugin.h"

namespace camshaft::tensorrt {

inline constexpr char kNoSafePlugins[] =
    "camshaft runs no safety plugins: derive the plugin from IPluginV3OneCore, IPluginV3OneBuild and "
    "IPluginV3OneRuntime";

// The program keeps its own.
std::shared_ptr<Plugin> copy_of(nv::IPluginV2* plugin);
std::shared_ptr<Plugin> copy_of(nv::IPluginV3* plugin);
std::shared_ptr<Creator> creator_for(nv::IPluginCreatorInterface& creator);
// Null unless creator_for made it.
nv::IPluginCreatorInterface* own_creator(const Creator& creator);

// Null unless it stands in for a stock plugin, or one from Python.
std::shared_ptr<Plugin> plugin_behind(nv::IPluginV2& plugin);
std::shared_ptr<Plugin> plugin_behind(nv::IPluginV3& plugin);

}  // namespace camshaft::tensorrt
