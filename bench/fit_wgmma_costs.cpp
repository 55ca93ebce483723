// Measures, fits and checks the numbers in src/cuda/tactics/wgmma_costs.h.
//
//   fit_wgmma_costs measure FILE   on an idle sm_90 GPU, times each layer of FILE again, and rewrites it
//   fit_wgmma_costs fit FILE       prints the numbers that suit FILE best, and how well they and the present ones do
//   fit_wgmma_costs check FILE     fails if the present numbers choose badly among FILE's candidates
#include <algorithm>
#include <cmath>
#include <deque>
#include <iostream>
#include <sstream>

#include "base/file.h"
#include "base/format.h"
#include "base/parallel.h"
#include "cuda/backend.h"
#include "cuda/compiler/bench.h"
#include "cuda/rewrites/rewrites.h"
#include "cuda/tactics/wgmma_costs.h"
#include "ir/text.h"

namespace cam::cuda {
namespace {

constexpr std::string_view kFamily = "wgmma_gemm ";
constexpr size_t kCheapestTimed = 8;
constexpr size_t kOthersTimed = 6;
constexpr size_t kTriedByTuner = 3;
constexpr double kMostRegret = 0.02;
constexpr double kStiffness = 0.02;  // Keeps a number that the timings say little about near its present value.

#define CAM_NUMBER(name) \
  std::pair { #name, &WgmmaCosts::name }
constexpr std::pair<const char*, double WgmmaCosts::*> kNumbers[] = {CAM_NUMBER(clock_share),
                                                                     CAM_NUMBER(tensor_share),
                                                                     CAM_NUMBER(operand_bytes_per_cycle),
                                                                     CAM_NUMBER(lone_group_cycles),
                                                                     CAM_NUMBER(sm_load_bytes_per_cycle),
                                                                     CAM_NUMBER(l2_bytes_per_cycle),
                                                                     CAM_NUMBER(least_step_cycles),
                                                                     CAM_NUMBER(short_row_cycles),
                                                                     CAM_NUMBER(refill_cycles),
                                                                     CAM_NUMBER(epilogue_start_cycles),
                                                                     CAM_NUMBER(folded_norm_cycles),
                                                                     CAM_NUMBER(overhead_instructions),
                                                                     CAM_NUMBER(instructions_per_cycle),
                                                                     CAM_NUMBER(epilogue_bytes_per_cycle),
                                                                     CAM_NUMBER(narrow_access_factor),
                                                                     CAM_NUMBER(split_start_cycles),
                                                                     CAM_NUMBER(split_sums_per_cycle),
                                                                     CAM_NUMBER(unhidden_epilogue_share),
                                                                     CAM_NUMBER(memory_rate_factor),
                                                                     CAM_NUMBER(unhidden_memory_share),
                                                                     CAM_NUMBER(large_burst_factor),
                                                                     CAM_NUMBER(unhidden_gathering_share),
                                                                     CAM_NUMBER(whole_sm_cycles),
                                                                     CAM_NUMBER(resident_bytes_per_cycle),
                                                                     CAM_NUMBER(patch_resident_bytes_per_cycle),
                                                                     CAM_NUMBER(short_ring_cycles),
                                                                     CAM_NUMBER(launch_cycles),
                                                                     CAM_NUMBER(cluster_start_cycles),
                                                                     CAM_NUMBER(shared_sm_cycles)};
static_assert(std::size(kNumbers) * sizeof(double) == sizeof(WgmmaCosts));

struct Timing {
  std::string tactic;
  double microseconds = 0;
  WgmmaChoice choice;
};

struct Layer {
  std::string line;
  std::vector<Timing> timings;
  lower::Schedule schedule;
  ir::Bindings symbols;

  Problem problem(const Target& target) const {
    return {schedule.segments.back().back(), schedule.flow.buffers, target, symbols, true, INT32_MAX};
  }
};

// "linear TYPE EPILOGUE ROWS INPUTS OUTPUTS" or "conv TYPE EPILOGUE BATCH INPUTS OUTPUTS SIDE WINDOW STRIDE". The
// epilogue follows a bias, and is an operator of one operand, or `residual`, or `none`.
std::string graph_of(const std::string& line) {
  std::string kind, type, epilogue;
  int rows = 0, inputs = 0, outputs = 0, side = 0, window = 1, stride = 1;
  std::istringstream(line) >> kind >> type >> epilogue >> rows >> inputs >> outputs >> side >> window >> stride;
  const bool is_conv = kind == "conv";
  const auto shape = [&](int first, int middle, int last) {
    return is_conv ? str("{0}[{1},{2},{2},{3}]", type, first, middle, last) : str("{}[{},{}]", type, first, last);
  };
  const std::string product = is_conv ? str("conv x, w strides=[{0},{0}] before=[{1},{1}]", stride, window / 2)
                                      : "mat_mul x, w transpose_b=true";
  const std::string last = epilogue == "residual" ? "add s, r" : epilogue + " s";
  return str("input x: {}, r: {}\nw = random {}\nb = random {}[{}]\nm = {}\ns = add m, b\n{}\n",
             shape(rows, side, inputs), shape(rows, (side + stride - 1) / stride, outputs),
             shape(outputs, window, inputs), type, outputs, product,
             epilogue == "none" ? "output s" : str("y = {}\noutput y", last));
}

void schedule(Layer& layer, const Target& target) {
  const ir::Graph graph = ir::parse(graph_of(layer.line));
  layer.schedule = lower::make_schedule(rewrite(ir::clone(graph), target), lower::weights_of(graph));
  const std::vector<WgmmaChoice> choices = wgmma_choices(layer.problem(target));
  // A setting that the kernel no longer has is left out.
  std::erase_if(layer.timings, [&](Timing& timing) {
    const auto found = std::ranges::find(choices, timing.tactic, [](auto& c) { return name_of(c.work, c.config); });
    if (found != choices.end()) timing.choice = *found;
    return found == choices.end();
  });
}

// A layer's line is followed by an indented one for each candidate: its microseconds, and its name.
std::vector<Layer> read_layers(const std::string& path, const Target& target) {
  std::vector<Layer> layers;
  std::istringstream file(std::string(map_file(path).text()));
  for (std::string line; std::getline(file, line);) {
    if (line.empty()) continue;
    if (line[0] != ' ') {
      layers.push_back({line});
    } else if (!layers.empty()) {
      layers.back().timings.push_back({line.substr(line.find(' ', 1) + 1), std::stod(line)});
    }
  }
  parallel_for(std::ssize(layers), 0, [&](int64_t k) { schedule(layers[k], target); });
  return layers;
}

// ---- Measuring

// The cheapest by the present numbers, and a spread of those priced at up to twice the best.
std::vector<Candidate> worth_timing(const Problem& problem) {
  std::vector<Candidate> all = propose(problem);
  std::erase_if(all, [](const Candidate& each) { return !each.tactic.starts_with(kFamily); });
  const auto plausible = static_cast<size_t>(
      std::ranges::count_if(all, [&](const Candidate& each) { return each.estimate_us < 2 * all[0].estimate_us; }));
  std::vector<Candidate> kept;
  for (size_t k = 0; k < plausible; k += k < kCheapestTimed ? 1 : (plausible - kCheapestTimed) / kOthersTimed + 1)
    kept.push_back(all[k]);
  return kept;
}

void measure(const std::string& path) {
  const auto gpu = std::dynamic_pointer_cast<Gpu>(open_device(0));
  const std::vector<Layer> layers = read_layers(path, gpu->target());
  std::vector<std::vector<Candidate>> candidates(layers.size());
  parallel_for(std::ssize(layers), 0,
               [&](int64_t k) { candidates[k] = worth_timing(layers[k].problem(gpu->target())); });
  std::vector<Candidate*> all;
  for (std::vector<Candidate>& of_layer : candidates) {
    for (Candidate& candidate : of_layer) all.push_back(&candidate);
  }
  const lower::CompileOptions options;
  ModuleSet modules(gpu->target(), options, "");
  modules.compile(all);

  const ContextScope scope(gpu->context());
  Bench bench(*gpu, modules, /*dependent=*/true);
  std::string text;
  for (size_t k = 0; k < layers.size(); ++k) {
    std::vector<const Candidate*> timed;
    for (const Candidate& candidate : candidates[k]) {
      if (modules[candidate.launches[0].module].report.defects().empty()) timed.push_back(&candidate);
    }
    const Problem problem = layers[k].problem(gpu->target());
    if (timed.empty()) fail(ErrorKind::kUnsupported, "the wgmma kernel does not run '{}'", layers[k].line);
    const std::vector<BufferId> written = lower::buffers_written(problem.region);
    const auto results = bench.measure({problem.buffers, written, problem.symbols, timed, /*cold_weights=*/true});
    text += layers[k].line + "\n";
    for (size_t i = 0; i < results.size(); ++i) {
      if (!results[i].failure.empty()) fail(ErrorKind::kInternal, "{}: {}", timed[i]->tactic, results[i].failure);
      text += str(" {} {}\n", std::round(100 * results[i].microseconds) / 100, timed[i]->tactic.substr(kFamily.size()));
    }
  }
  write_file_atomically(path, {text});
}

// ---- Fitting

// Each is a mean over the layers.
struct Score {
  double squared_error = 0;   // Of the logarithms.
  double squared_spread = 0;  // The same about the layer's own mean error, which alone changes a choice.
  double first_regret = 0, tuned_regret = 0;  // What the cheapest, and the best of the cheapest few, lose to the best.
};

Score score(const std::vector<Layer>& layers, const Target& target, const WgmmaCosts& fit) {
  Score total;
  const double share = 1.0 / static_cast<double>(layers.size());
  for (const Layer& layer : layers) {
    if (layer.timings.size() < kTriedByTuner)
      fail(ErrorKind::kFile, "'{}' has too few timings; measure it", layer.line);
    std::vector<std::pair<double, double>> priced;
    double mean = 0, squares = 0, best = INFINITY, tuned = INFINITY;
    for (const Timing& timing : layer.timings) {
      priced.emplace_back(estimate_us(timing.choice.work, timing.choice.config, target, fit), timing.microseconds);
      const double error = std::log(priced.back().first / timing.microseconds);
      mean += error / static_cast<double>(layer.timings.size());
      squares += error * error / static_cast<double>(layer.timings.size());
      best = std::min(best, timing.microseconds);
    }
    std::ranges::stable_sort(priced, {}, &std::pair<double, double>::first);
    for (size_t k = 0; k < kTriedByTuner; ++k) tuned = std::min(tuned, priced[k].second);
    total.squared_error += share * squares;
    total.squared_spread += share * (squares - mean * mean);
    total.first_regret += share * (priced[0].second / best - 1);
    total.tuned_regret += share * (tuned / best - 1);
  }
  return total;
}

// Least squares, by scaling one number at a time in ever finer steps.
WgmmaCosts fitted(const std::vector<Layer>& layers, const Target& target) {
  const auto loss = [&](const WgmmaCosts& fit) {
    const Score errors = score(layers, target, fit);
    double drift = 0;
    for (const auto& [name, number] : kNumbers) drift += std::pow(std::log(fit.*number / WgmmaCosts{}.*number), 2);
    return errors.squared_error + 3 * errors.squared_spread + kStiffness * drift / std::size(kNumbers);
  };
  WgmmaCosts fit;
  double least = loss(fit);
  for (double step = 0.2; step > 0.005;) {
    const double before = least;
    for (const auto& [name, number] : kNumbers) {
      for (const double factor : {1 + step, 1 / (1 + step)}) {
        WgmmaCosts tried = fit;
        tried.*number *= factor;
        if (const double now = loss(tried); now < least) std::tie(fit, least) = std::pair{tried, now};
      }
    }
    if (least == before) step /= 2;
  }
  return fit;
}

void print(std::string_view title, const Score& score) {
  std::cout << title << ": estimates are off by " << 100 * std::sqrt(score.squared_error) << "%; the cheapest loses "
            << 100 * score.first_regret << "%, and the best of " << kTriedByTuner << " loses "
            << 100 * score.tuned_regret << "%\n";
}

// The numbers are also fitted to every other layer and scored on the rest, which shows whether they carry over.
void print_fit(const std::vector<Layer>& layers, const Target& target) {
  const WgmmaCosts fit = fitted(layers, target);
  for (const auto& [name, number] : kNumbers) std::cout << name << " = " << fit.*number << "\n";
  print("Fitted", score(layers, target, fit));
  std::vector<Layer> halves[2];
  for (size_t k = 0; k < layers.size(); ++k) halves[k % 2].push_back(layers[k]);
  for (const int half : {0, 1})
    print("On a half that was left out", score(halves[half], target, fitted(halves[1 - half], target)));
}

int run(std::string_view command, const std::string& path) {
  if (command == "measure") measure(path);
  const Target target = target_for("sm_90");
  const std::vector<Layer> layers = read_layers(path, target);
  std::cout.precision(3);
  if (command == "fit") print_fit(layers, target);
  const Score present = score(layers, target, {});
  print("Present", present);
  return command == "check" && !(present.tuned_regret <= kMostRegret) ? 1 : 0;
}

}  // namespace
}  // namespace cam::cuda

int main(int argc, char** argv) {
  const std::string_view command = argc == 3 ? argv[1] : "";
  if (command != "measure" && command != "fit" && command != "check") {
    std::cerr << "usage: fit_wgmma_costs measure|fit|check FILE\n";
    return 2;
  }
  try {
    return cam::cuda::run(command, argv[2]);
  } catch (const std::exception& error) {
    std::cerr << "fit_wgmma_costs: " << error.what() << "\n";
    return 1;
  }
}
