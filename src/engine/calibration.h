// What sample inputs tell of a graph: how large each tensor gets, and where to clip those that are quantised.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/options.h"
#include "engine/samples.h"

namespace cam::engine {

// Of the magnitudes that are finite and not zero. It widens its bins as larger ones arrive, so one pass is enough.
class Histogram {
 public:
  void add(const Tensor& tensor);
  // Where `method` clips.
  double threshold(CalibrationMethod method) const;

 private:
  static constexpr int kBins = 4096;

  double clipping_divergence(int kept_bins) const;

  std::vector<int64_t> counts_ = std::vector<int64_t>(kBins);
  double bin_width_ = 0;
  double largest_ = 0;
};

// The peaks and the mean of each channel, which is the last axis.
class ChannelStatistics {
 public:
  void add(const Tensor& tensor);
  // Between one range for all channels and each channel's own peak: whichever does best on the half of the samples that
  // it was not taken from. A channel that few samples excite is otherwise clipped.
  std::vector<double> ranges() const;
  std::vector<double> means() const;

 private:
  // A part of the first axis: one picture, say.
  struct Group {
    std::vector<float> peaks, nonzero;
  };

  static std::vector<double> ranges_of(std::span<const Group> groups, double blend, double headroom);
  static double squared_error(std::span<const Group> groups, const std::vector<double>& ranges);

  std::vector<Group> groups_;
  std::vector<double> sums_;
  int64_t rows_ = 0;
};

// Both run the simplified graph in FP32 on the CPU.
passes::Magnitudes measure_ranges(const ir::Graph& simplified, const std::vector<Sample>& samples,
                                  const passes::Options& for_passes, const Options& options);
passes::Magnitudes calibrate(const ir::Graph& simplified, const std::vector<Sample>& samples,
                             const passes::Options& for_passes, const Options& options);

// TensorRT's text: a header, then "name: bits" for each tensor, the bits being those of the float range / 127.
std::string print_calibration_cache(const passes::Magnitudes& ranges, CalibrationMethod method);
// `what` names the text in messages.
passes::Magnitudes parse_calibration_cache(std::string_view text, std::string_view what);

}  // namespace cam::engine
