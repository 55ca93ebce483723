#include "engine/calibration.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <numeric>
#include <tuple>

#include "base/parallel.h"
#include "engine/probe.h"
#include "passes/precision.h"
#include "passes/quantise.h"
#include "passes/rewrite.h"
#include "passes/weights.h"

namespace cam::engine {
namespace {

using ir::Scalar;
using ir::Value;

constexpr int kLevels = 128;
constexpr double kLargestCode = 127;
constexpr double kPercentile = 0.9999;
constexpr int kCandidateStep = 16;

Value largest_finite_magnitude(ir::Builder& b, Value x) {
  const Value magnitude = b.add(ir::Pointwise{Scalar::kAbs}, {x}, compute_type(x.type()));
  const Value is_finite = b.pointwise(Scalar::kLess, {magnitude, b.scalar(magnitude.type(), INFINITY)});
  ir::Axes axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  return b.reduce(ir::Reduction::kMax,
                  b.pointwise(Scalar::kSelect, {is_finite, magnitude, b.scalar(magnitude.type(), 0)}), axes);
}

// Nothing inside a branch or a loop can be an output, so it is taken to be as large as what enters and leaves.
void extend_into_blocks(const ir::Graph& graph, passes::Magnitudes& ranges) {
  const auto range_of = [&](Value value) {
    const auto found = ranges.find(passes::name_of(value));
    return found != ranges.end() ? found->second : 0.0;
  };
  for (const auto& node : graph.body.nodes) {
    double largest = 0;
    for (const Value& input : node->inputs) largest = std::max(largest, range_of(input));
    for (int k = 0; k < std::ssize(node->outputs); ++k) largest = std::max(largest, range_of(node->output(k)));
    if (largest < largest_finite(DataType::kF16) / passes::kHeadroom) continue;
    for (const ir::Block& block : node->blocks) {
      passes::for_each_node(block, [&](const ir::Node& inner) {
        for (const std::string& name : inner.tensor_names) {
          if (!name.empty()) ranges.emplace(name, largest);
        }
      });
    }
  }
}

void for_each_result(const ir::Graph& graph, const std::vector<Sample>& samples, const Options& options,
                     const std::string& phase, const std::function<void(size_t, const Tensor&)>& visit) {
  if (graph.body.results.empty()) return;
  Probe probe(graph, probing_on_cpu(options));
  for (size_t k = 0; k < samples.size(); ++k) {
    options.log.progress(phase, static_cast<int64_t>(k), std::ssize(samples));
    const std::vector<Tensor> results = probe.run(samples[k]);
    parallel_for(std::ssize(results), options.threads, [&](int64_t place) { visit(place, results[place]); });
  }
  options.log.progress(phase, std::ssize(samples), std::ssize(samples));
}

std::vector<std::string> names_of(const ir::Values& values) {
  std::vector<std::string> names;
  for (const Value& value : values) names.emplace_back(passes::name_of(value));
  return names;
}

}  // namespace

void Histogram::add(const Tensor& tensor) {
  const Tensor wide = tensor.converted(DataType::kF32);
  largest_ = std::max(largest_, passes::largest_magnitude(wide));
  if (largest_ == 0) return;
  if (bin_width_ == 0) bin_width_ = largest_ / (kBins - 1);
  for (; largest_ >= bin_width_ * kBins; bin_width_ *= 2) {
    for (size_t k = 0; k < kBins; ++k) counts_[k] = k < kBins / 2 ? counts_[2 * k] + counts_[2 * k + 1] : 0;
  }
  const double bins_per_unit = 1 / bin_width_;
  for (const float value : wide.elements<float>()) {
    const double place = std::abs(value) * bins_per_unit;
    // Half of a ReLU's results are zero, in no order that a branch could predict.
    counts_[place < kBins ? static_cast<int>(place) : 0] += place > 0 && place < kBins ? 1 : 0;
  }
}

// The Kullback-Leibler divergence of the histogram in kLevels steps from the one that is only clipped.
double Histogram::clipping_divergence(int kept_bins) const {
  const auto kept = static_cast<double>(std::accumulate(counts_.begin(), counts_.begin() + kept_bins, int64_t{0}));
  const auto clipped = static_cast<double>(std::accumulate(counts_.begin() + kept_bins, counts_.end(), int64_t{0}));
  const auto observed = [&](int bin) {
    return static_cast<double>(counts_[bin]) + (bin == kept_bins - 1 ? clipped : 0);
  };
  if (kept == 0) return HUGE_VAL;
  double divergence = 0;
  for (int level = 0; level < kLevels; ++level) {
    const int first = level * kept_bins / kLevels;
    const int end = (level + 1) * kept_bins / kLevels;
    double total = 0;
    int occupied = 0;
    for (int bin = first; bin < end; ++bin) {
      total += static_cast<double>(counts_[bin]);
      occupied += observed(bin) > 0 ? 1 : 0;
    }
    for (int bin = first; bin < end; ++bin) {
      const double p = observed(bin) / (kept + clipped);
      if (p > 0) divergence += p * std::log(p * kept * occupied / std::max(total, 0.5));
    }
  }
  return divergence;
}

double Histogram::threshold(CalibrationMethod method) const {
  if (largest_ == 0 || (method != CalibrationMethod::kEntropy && method != CalibrationMethod::kPercentile))
    return largest_;
  const int64_t total = std::accumulate(counts_.begin(), counts_.end(), int64_t{0});
  const auto bins_holding = [&](double share) {
    int bins = 0;
    for (int64_t seen = 0; static_cast<double>(seen) < share * static_cast<double>(total); ++bins)
      seen += counts_[bins];
    return bins;
  };
  if (method == CalibrationMethod::kPercentile) return std::min(largest_, bins_holding(kPercentile) * bin_width_);
  // Values that repeat make spikes, which the divergence would keep apart at the price of clipping nearly all the rest.
  int best = bins_holding(1);
  double least = best >= kLevels ? clipping_divergence(best) : 0;
  for (int bins = best - 1, fewest = std::max(kLevels, bins_holding(kPercentile)); bins >= fewest;
       bins -= kCandidateStep) {
    const double divergence = clipping_divergence(bins);
    if (divergence < least) best = bins;
    least = std::min(least, divergence);
  }
  return std::min(largest_, best * bin_width_);
}

void ChannelStatistics::add(const Tensor& tensor) {
  constexpr int64_t kMostGroups = 32;
  if (tensor.count() == 0) return;
  const Tensor wide = tensor.converted(DataType::kF32);
  const int64_t channels = tensor.sizes().back();
  const int64_t rows = tensor.count() / channels;
  const int64_t group_count = std::min(tensor.sizes()[0], kMostGroups);
  sums_.resize(channels);
  rows_ += rows;
  for (int64_t k = 0; k < group_count; ++k) {
    Group& group = groups_.emplace_back(Group{std::vector<float>(channels), std::vector<float>(channels)});
    for (int64_t row = k * rows / group_count; row < (k + 1) * rows / group_count; ++row) {
      const float* values = wide.elements<float>().data() + row * channels;
      for (int64_t channel = 0; channel < channels; ++channel) {
        const float value = std::isfinite(values[channel]) ? values[channel] : 0;
        group.peaks[channel] = std::max(group.peaks[channel], std::abs(value));
        group.nonzero[channel] += static_cast<float>(value != 0);
        sums_[channel] += value;
      }
    }
  }
}

std::vector<double> ChannelStatistics::ranges_of(std::span<const Group> groups, double blend, double headroom) {
  constexpr double kSmallestShare = 1.0 / 64;
  std::vector<double> peaks(groups[0].peaks.size());
  for (const Group& group : groups) {
    for (size_t k = 0; k < peaks.size(); ++k) peaks[k] = std::max<double>(peaks[k], group.peaks[k]);
  }
  const double largest = *std::ranges::max_element(peaks);
  if (largest == 0) return peaks;
  for (double& peak : peaks) peak = headroom * largest * std::pow(std::max(peak / largest, kSmallestShare), blend);
  return peaks;
}

double ChannelStatistics::squared_error(std::span<const Group> groups, const std::vector<double>& ranges) {
  constexpr double kClippedWithPeak = 4;  // A peak's neighbours are clipped with it.
  double error = 0;
  for (const Group& group : groups) {
    for (size_t k = 0; k < ranges.size(); ++k) {
      const double clipped = std::max(group.peaks[k] - ranges[k], 0.0);
      const double step = ranges[k] / kLargestCode;
      error += kClippedWithPeak * clipped * clipped + group.nonzero[k] * step * step / 12;
    }
  }
  return error;
}

std::vector<double> ChannelStatistics::ranges() const {
  constexpr size_t kFewestGroups = 4;
  if (groups_.size() < kFewestGroups) return groups_.empty() ? std::vector<double>{} : ranges_of(groups_, 0, 1);
  const std::span<const Group> first = std::span(groups_).first(groups_.size() / 2);
  const std::span<const Group> second = std::span(groups_).subspan(first.size());
  // A peak among few values is soon passed, and in late layers the values that pass it are those that decide the
  // result.
  constexpr int64_t kRowsForSurePeaks = 20000;
  const std::vector<double> headrooms = rows_ < kRowsForSurePeaks ? std::vector{1.5, 2.0} : std::vector{1.0, 1.25, 1.5};
  std::tuple<double, double, double> best{HUGE_VAL, 0, 1};
  for (const double blend : {0.0, 0.25, 0.5, 0.75}) {
    for (const double headroom : headrooms) {
      const double error = squared_error(second, ranges_of(first, blend, headroom)) +
                           squared_error(first, ranges_of(second, blend, headroom));
      best = std::min(best, {error, blend, headroom});
    }
  }
  return ranges_of(groups_, std::get<1>(best), std::get<2>(best));
}

std::vector<double> ChannelStatistics::means() const {
  std::vector<double> means = sums_;
  for (double& mean : means) mean /= static_cast<double>(rows_);
  return means;
}

passes::Magnitudes measure_ranges(const ir::Graph& simplified, const std::vector<Sample>& samples,
                                  const passes::Options& for_passes, const Options& options) {
  ir::Graph graph = in_fp32(simplified, for_passes);
  ir::Values values = computed_floats(graph);
  const std::vector<std::string> names = names_of(values);
  ir::Builder b(graph);
  for (Value& value : values) value = largest_finite_magnitude(b, value);
  set_outputs(graph, values);
  std::vector<double> largest(names.size());
  for_each_result(graph, samples, options, "Measuring ranges",
                  [&](size_t k, const Tensor& result) { largest[k] = std::max(largest[k], result.get_double(0)); });
  passes::Magnitudes ranges;
  for (size_t k = 0; k < names.size(); ++k) ranges[names[k]] = largest[k];
  extend_into_blocks(simplified, ranges);
  return ranges;
}

passes::Magnitudes calibrate(const ir::Graph& simplified, const std::vector<Sample>& samples,
                             const passes::Options& for_passes, const Options& options) {
  ir::Graph graph = ir::clone(simplified);
  const ir::Values points = passes::calibration_points(graph);
  const std::vector<std::string> names = names_of(points);
  set_outputs(graph, points);
  // A float's steps grow with its values, so FP8 gains nothing from finer ranges.
  const bool by_channel =
      options.calibration_method == CalibrationMethod::kChannels && options.precision == passes::Precision::kInt8;
  std::vector<Histogram> histograms(names.size());
  std::vector<ChannelStatistics> channels(names.size());
  for_each_result(in_fp32(graph, for_passes), samples, options, "Calibrating", [&](size_t k, const Tensor& result) {
    by_channel ? channels[k].add(result) : histograms[k].add(result);
  });
  passes::Magnitudes ranges;
  for (size_t k = 0; k < names.size(); ++k) {
    double& whole = ranges[names[k]] = histograms[k].threshold(options.calibration_method);
    const std::vector<double> own = channels[k].ranges();
    const std::vector<double> means = channels[k].means();
    for (int64_t channel = 0; channel < std::ssize(own); ++channel) {
      whole = std::max(whole, own[channel]);
      ranges[passes::channel_range_name(names[k], channel)] = own[channel];
      if (means[channel] != 0) ranges[passes::channel_mean_name(names[k], channel)] = means[channel];
    }
  }
  return ranges;
}

std::string print_calibration_cache(const passes::Magnitudes& ranges, CalibrationMethod method) {
  std::string text =
      str("TRT-8601-{}\n", method == CalibrationMethod::kMinMax ? "MinMaxCalibration" : "EntropyCalibration2");
  for (const auto& [name, range] : ranges) {
    if (name.find('\n') != std::string::npos) continue;  // The format has no way to spell it.
    text += str("{}: {:08x}\n", name, std::bit_cast<uint32_t>(static_cast<float>(range / kLargestCode)));
  }
  return text;
}

passes::Magnitudes parse_calibration_cache(std::string_view text, std::string_view what) {
  constexpr std::string_view kCure = "remove it, and calibrate again with --calibration DIR";
  if (!text.starts_with("TRT-"))
    fail(ErrorKind::kInvalidArgument, "{} is not a calibration cache, which starts with 'TRT-'; {}", what, kCure);
  passes::Magnitudes ranges;
  for (int number = 1; !text.empty(); ++number) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    line = line.substr(0, line.find_last_not_of(std::string_view(" \r\0", 3)) + 1);
    if (number == 1 || line.empty()) continue;
    const size_t colon = line.rfind(':');
    const std::string_view digits = line.substr(std::min(line.size(), line.find_first_not_of(' ', colon + 1)));
    uint32_t bits = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), bits, 16);
    const auto scale = std::bit_cast<float>(bits);
    if (colon == std::string_view::npos || error != std::errc() || end != digits.data() + digits.size() ||
        std::isnan(scale)) {
      fail(ErrorKind::kInvalidArgument, "line {} of {} is not a tensor's name, a colon and a scale in hexadecimal; {}",
           number, what, kCure);
    }
    // TensorRT writes an infinite scale for a mask.
    if (std::isfinite(scale)) ranges[std::string(line.substr(0, colon))] = scale * kLargestCode;
  }
  return ranges;
}

}  // namespace cam::engine
