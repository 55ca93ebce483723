#include "cuda/compiler/samples.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/in_place.h"

namespace cam::cuda {
namespace {

// Nearer shapes seldom want different kernels, except for how their tiles fill the last wave of blocks.
constexpr double kFewestOctavesApart = 0.9;
constexpr double kFewestOctavesBetween = 0.4;
// Far below this much arithmetic every kernel takes about a launch, so shapes there need fewer samples.
constexpr double kSmallWorkOctaves = 28;
// With no stated maximum, symbols are sampled up to 16 times their typical value, and the work up to 64 times.
constexpr int64_t kUnboundedReach = 16;
constexpr double kUnboundedOctaves = 6;
constexpr size_t kUnboundedSamples = 3;
constexpr int64_t kStepBatch = 8;
constexpr size_t kLargestGrid = 512;
constexpr int64_t kLargestSampleBytes = int64_t{2} << 30;

// Its ends and the powers of two between them, since those are the sizes that people run.
Sizes values_to_try(const ir::Symbol& symbol) {
  const int64_t low = std::min(std::max<int64_t>(symbol.min, 1), symbol.max);
  const int64_t reach = symbol.max != ir::kUnbounded ? symbol.max : std::max(symbol.typical, low) * kUnboundedReach;
  const int64_t high = std::max(std::min<int64_t>(reach, INT32_MAX), low);
  Sizes values = {low};
  for (int64_t power = 1; power < high; power *= 2) {
    if (power > low) values.push_back(power);
  }
  values.push_back(high);
  return values;
}

// Farthest first, until `chosen` has `limit` samples or all the rest are near one of them.
void spread(std::vector<Sample> others, double fewest_octaves, size_t limit, std::vector<Sample>& chosen) {
  const auto isolation = [&](const Sample& sample) {
    double nearest = HUGE_VAL;
    for (const Sample& other : chosen) nearest = std::min(nearest, octaves_between(sample.size, other.size));
    return nearest;
  };
  const auto worth = [&](const Sample& sample) {
    return isolation(sample) * (0.25 + 1 / (1 + std::exp2(kSmallWorkOctaves - sample.size[0])));
  };
  while (chosen.size() < limit) {
    std::erase_if(others, [&](const Sample& sample) { return isolation(sample) < fewest_octaves; });
    if (others.empty()) return;
    chosen.push_back(*std::ranges::max_element(others, {}, worth));
  }
}

bool contains(std::span<const ir::SymbolId> symbols, ir::SymbolId id) {
  return std::ranges::find(symbols, id) != symbols.end();
}

}  // namespace

WorkMeasures work_measures(const lower::Region& region) {
  if (!region.stages.empty()) return work_measures(region.stages.back());
  // Over a cache of a fixed room, only the number of queries tells a batch of steps from a prompt.
  if (const auto* attention = region.anchor ? region.anchor->op.get_if<ir::Attention>() : nullptr) {
    const Shape& keys = region.anchor->inputs[1].shape;
    if (attention->has_spans && region.anchor->inputs[0].shape[2] != keys[2])
      return {lower::flop_count(region), ir::element_count(keys)};
  }
  // Updates that are combined may be far more than the places, and grow while those do not.
  if (const auto* scatter = region.anchor ? region.anchor->op.get_if<ir::Scatter>() : nullptr) {
    if (scatter->combine != ir::Combine::kReplace)
      return {ir::element_count(region.anchor->inputs[1].shape), ir::element_count(region.anchor->outputs[0].shape)};
  }
  if (region.anchor && !region.anchor->outputs.empty()) {
    return {lower::flop_count(region), ir::element_count(region.anchor->outputs[0].shape)};
  }
  const Dim outer_points = ir::element_count(Shape(region.axes.begin(), region.axes.begin() + region.outer_axes()));
  return {region.anchor ? lower::flop_count(region) : ir::element_count(region.axes), outer_points};
}

Sampler::Sampler(const ir::Graph& graph, const lower::Flow& flow)
    : symbols_(graph.symbols), flow_(flow), is_input_(graph.symbols.size()) {
  for (const ir::Symbol& symbol : symbols_) typical_.push_back(symbol.typical);
  for (const ir::GraphInput& input : graph.inputs) {
    for (const ir::SymbolId id : input.value_symbols) is_input_[id] = true;
  }
  for (const ir::Value& parameter : graph.body.parameters) {
    for (const ir::SymbolId id : symbols_in(parameter.shape())) is_input_[id] = true;
  }
  for (const lower::Step& step : flow.steps) {
    if (step.kind != lower::Step::Kind::kRequire) continue;
    const std::vector<ir::SymbolId> used = symbols_in(std::array{step.require.left, step.require.right});
    if (std::ranges::all_of(used, [&](ir::SymbolId id) { return is_input_[id]; }))
      requirements_.push_back(step.require);
  }
  steps_ = decoding_steps(graph);
}

// Runs that add one row to each cache: at the typical batch, and at a larger one.
std::vector<ir::Bindings> Sampler::decoding_steps(const ir::Graph& graph) const {
  std::vector<ir::Bindings> steps(2, typical_);
  bool has_tokens = false;
  for (const ir::InPlace& update : ir::updated_in_place(graph)) {
    const std::vector<ir::SymbolId> of_cache = symbols_in(update.scatter().inputs[0].shape());
    for (const ir::SymbolId id : symbols_in(update.scatter().inputs[1].shape())) {
      const bool is_batch = contains(of_cache, id);
      const auto nearest = [&](int64_t size) { return std::clamp(size, symbols_[id].min, symbols_[id].max); };
      if (!is_batch) steps[0][id] = nearest(1);
      steps[1][id] = nearest(is_batch ? kStepBatch : 1);
      has_tokens |= !is_batch;
    }
  }
  return has_tokens ? steps : std::vector<ir::Bindings>();
}

std::vector<ir::SymbolId> Sampler::symbols_in(std::span<const Dim> dims) const {
  std::vector<ir::SymbolId> used;
  for (const ir::Symbol& symbol : symbols_) {
    const auto uses = [&](const Dim& dim) { return dim.uses_symbol(symbol.id); };
    if (symbol.min < symbol.max && std::ranges::any_of(dims, uses)) used.push_back(symbol.id);
  }
  return used;
}

// Makes the symbols that must equal something do so, and gives whether all requirements then hold.
bool Sampler::settle(ir::Bindings& bindings, std::span<const ir::SymbolId> fixed) const {
  std::vector<ir::SymbolId> settled(fixed.begin(), fixed.end());
  const auto follow = [&](const Dim& follower, const Dim& leader) {
    const std::optional<ir::SymbolId> id = follower.as_symbol();
    const int64_t value = leader.evaluate(bindings);
    if (!id || contains(settled, *id) || value == bindings[*id]) return;
    if (value < symbols_[*id].min || value > symbols_[*id].max) return;
    bindings[*id] = value;
    settled.push_back(*id);
  };
  for (size_t known = 0; std::exchange(known, settled.size()) < settled.size();) {
    for (const ir::Require& requirement : requirements_) {
      if (requirement.at_most) continue;
      follow(requirement.right, requirement.left);
      follow(requirement.left, requirement.right);
    }
  }
  return std::ranges::all_of(requirements_, [&](const ir::Require& requirement) {
    const int64_t left = requirement.left.evaluate(bindings);
    const int64_t right = requirement.right.evaluate(bindings);
    return requirement.at_most ? left <= right : left == right;
  });
}

// The diagonal, along which all symbols grow together, and then every combination if there are few enough.
std::vector<ir::Bindings> Sampler::grid(std::span<const ir::SymbolId> symbols) const {
  constexpr size_t kDiagonalSteps = 16;
  std::vector<ir::Bindings> diagonal(kDiagonalSteps + 1, typical_);
  std::vector<ir::Bindings> combinations = {typical_};
  for (const ir::SymbolId id : symbols) {
    const Sizes values = values_to_try(symbols_[id]);
    for (size_t step = 0; step <= kDiagonalSteps; ++step) {
      diagonal[step][id] = values[step * (values.size() - 1) / kDiagonalSteps];
    }
    if (combinations.size() * values.size() > kLargestGrid) combinations.clear();
    for (ir::Bindings& point : std::exchange(combinations, {})) {
      for (const int64_t value : values) {
        point[id] = value;
        combinations.push_back(point);
      }
    }
  }
  diagonal.insert(diagonal.end(), combinations.begin(), combinations.end());
  return diagonal;
}

std::vector<Sample> Sampler::choose(const lower::Region& region, std::span<const ir::SymbolId> symbols,
                                    size_t limit) const {
  const WorkMeasures measures = work_measures(region);
  const Dim bytes = lower::bytes_moved(region);
  std::vector<Dim> extents = region.axes;
  for (const BufferId id : lower::buffers_read(region)) extents.push_back(flow_.buffers[id].count);
  for (const BufferId id : lower::buffers_written(region)) extents.push_back(flow_.buffers[id].count);
  const auto is_possible = [&](ir::Bindings& point) {
    return settle(point, symbols) &&
           std::ranges::all_of(extents, [&](const Dim& extent) { return extent.evaluate(point) > 0; });
  };
  // A size that depends on data may be bounded by the inputs' sizes in ways that its range does not say.
  const bool from_inputs = std::ranges::all_of(symbols, [&](ir::SymbolId id) { return is_input_[id]; });

  std::vector<Sample> chosen = {{typical_, work_size(measures, typical_)}};
  chosen[0].is_runnable = is_possible(chosen[0].symbols) && from_inputs;
  if (symbols.empty() || limit <= 1) return chosen;

  const bool bounded =
      std::ranges::none_of(symbols, [&](ir::SymbolId id) { return symbols_[id].max == ir::kUnbounded; });
  if (!bounded) limit = std::min(limit, kUnboundedSamples);
  const auto offer = [&](ir::Bindings point, std::vector<Sample>& samples) {
    if (!is_possible(point) || bytes.evaluate(point) > kLargestSampleBytes) return;
    const WorkSize size = work_size(measures, point);
    if (bounded || size[0] <= chosen[0].size[0] + kUnboundedOctaves) samples.push_back({point, size, from_inputs});
  };
  for (const ir::Bindings& point : steps_) {
    std::vector<Sample> step;
    offer(point, step);
    spread(std::move(step), kFewestOctavesApart, chosen.size() + 1, chosen);
  }
  limit += chosen.size() - 1;
  std::vector<Sample> others;
  for (const ir::Bindings& point : grid(symbols)) offer(point, others);
  spread(std::move(others), kFewestOctavesApart, limit, chosen);

  // Samples that are left over go halfway between the powers of two.
  std::vector<Sample> between;
  for (const Sample& sample : chosen) {
    for (const ir::SymbolId id : symbols) {
      ir::Bindings point = sample.symbols;
      point[id] -= point[id] / 4;
      if (point[id] >= symbols_[id].min) offer(std::move(point), between);
    }
  }
  spread(std::move(between), kFewestOctavesBetween, limit, chosen);
  return chosen;
}

std::vector<ir::Bindings> Sampler::ends(std::span<const ir::SymbolId> symbols) const {
  ir::Bindings low = typical_;
  ir::Bindings high = typical_;
  for (const ir::SymbolId id : symbols) {
    if (symbols_[id].min >= INT32_MIN) low[id] = symbols_[id].min;
    if (symbols_[id].max <= INT32_MAX) high[id] = symbols_[id].max;
  }
  std::vector<ir::Bindings> result;
  for (ir::Bindings* end : {&low, &high}) {
    if (settle(*end, symbols)) result.push_back(*end);
  }
  return result;
}

}  // namespace cam::cuda
