// What calibration tells of the activations that products read.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace cam::passes {

constexpr int kFactors = 16;

// The channels' covariance is modelled as kFactors sources of unit variance that all share, and one of each channel's
// own. That is small enough for a cache to hold, and is most of what rounding the weights can use.
struct CalibratedChannel {
  float share = 1;  // Of the tensor's range. The rest are in units of this channel's range.
  float mean = 0;
  float own_deviation = 0;
  std::array<float, kFactors> loadings{};
};

struct Calibrated {
  double range = 0;                         // The magnitude at which to clip.
  std::vector<CalibratedChannel> channels;  // Along the last axis. Empty if only the range is known.
  float neighbour_correlation = 0;          // Between one place and the next.
  bool stays_wide = false;                  // Its rounding would cost more accuracy than the speed is worth.
};

// By name in Node::tensor_names.
using Calibration = std::map<std::string, Calibrated, std::less<>>;

}  // namespace cam::passes
