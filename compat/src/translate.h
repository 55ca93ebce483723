// A network and a builder configuration, as camshaft's options.
#pragma once

#include "config.h"
#include "network.h"

namespace camshaft::tensorrt {

// All but calibration. Throws for what camshaft lacks.
void translate(Options& options, const NetworkState& network, const Config& config);

// Programs also set a maximum batch size beside a profile or a fixed batch, where TensorRT ignores it.
bool takes_max_batch(const NetworkState& network, const Config& config);

// Returns whether the build will calibrate, and so have a cache to hand back.
bool set_calibration(Options& options, const NetworkState& network, const Config& config);

void explain_pinned_axes(const NetworkState& network, const Config& config);

}  // namespace camshaft::tensorrt
