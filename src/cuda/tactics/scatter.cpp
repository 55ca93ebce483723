// Scatter. The updates to each place are applied in order by one thread, or else combined as integers.
#include <algorithm>
#include <bit>

#include "cuda/codegen/loop_nest.h"
#include "cuda/tactics/scatter_launch.h"
#include "cuda/tactics/sort.h"

namespace cam::cuda {
namespace {

using namespace scatter;
using lower::Anchor;
using lower::View;

// A search costs the square of a row's length, so it is only for rows that are short at every shape.
constexpr int64_t kLongestSearch = 1024;
constexpr int64_t kLongestSharedSearch = 4096;
constexpr int kHashBits = 12;
constexpr double kMostFillingInstructions = 8;

SortJob sort_job(const Layout& layout) {
  const Shape shape{layout.count(kRow), layout.count(kPosition)};
  const Dim places = ir::element_count(layout.indexed);
  const DataType key = needs_64_bits(places) ? DataType::kU64 : DataType::kU32;
  const auto key_bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(places.range().max)));
  const auto view = [&](int scratch, DataType type) {
    return View{scratch_buffer(scratch), type, 0, shape, ir::dense_strides(shape)};
  };
  return {view(0, key), view(1, key), view(2, DataType::kI64), false, std::clamp(key_bits, 1, 8 * byte_size(key))};
}

void describe_sorted(const Anchor& anchor, const Layout& layout, const Offer& sort, Candidate& candidate) {
  const SortJob job = sort_job(layout);
  const Dim keys = ir::element_count(job.input.shape);
  for (const View& view : {job.input, job.values, job.places})
    candidate.scratch_bytes.push_back(keys * byte_size(view.type));
  candidate.launches.push_back(describe(anchor, layout, keys, [&](KernelSource& source) {
    const std::string unsorted = source.pointer(job.input.buffer, job.input.type);
    return str("write_keys(p, {}, {})", unsorted, source.index(layout.count(kRow)));
  }));
  sort.describe(candidate);
  const Dim stretches = layout.count(kRow) * ir::floor_div(layout.count(kPosition), kStretch) * layout.count(kSlice);
  const BufferId totals =
      add_scratch(candidate, stretches * layout.width * byte_size(compute_type(anchor.outputs[0].type)));
  const auto ordered = [&](KernelSource& source) {
    const std::string sorted = source.pointer(job.values.buffer, job.values.type);
    const std::string order = source.pointer(job.places.buffer, job.places.type);
    return str("p, {}, {}, {}", sorted, order, source.pointer(totals, DataType::kU8));
  };
  candidate.launches.push_back(describe(anchor, layout, stretches, [&](KernelSource& source) {
    const std::string arguments = ordered(source);
    return str("total_stretches({}, {})", arguments, source.index(layout.count(kRow)));
  }));
  candidate.launches.push_back(describe(anchor, layout, ir::element_count(layout.counts()), [&](KernelSource& source) {
    return str("scatter_in_order({})", ordered(source));
  }));
}

Offer shared_search_offer(const Problem& problem, const Layout& layout, Workload work) {
  const Dim blocks = layout.count(kRow) * ir::ceil_div(layout.count(kPosition) * layout.count(kSlice), kThreads);
  const auto positions = static_cast<double>(problem.at(layout.count(kPosition)));
  work.blocks = static_cast<double>(problem.at(blocks));
  const double crowding = positions / (1 << kHashBits);
  work.instructions += 80 + positions / 16 + 15 * positions * crowding * crowding;
  work.cache_bytes = work.memory_bytes + 8 * positions * work.blocks;
  const Anchor& anchor = *problem.region.anchor;
  return {"scatter by shared search", launch_us(problem.target, work), [&anchor, layout, blocks](Candidate& candidate) {
            const DataType key = needs_64_bits(ir::element_count(layout.indexed)) ? DataType::kI64 : DataType::kI32;
            const auto call = [&](KernelSource&) {
              return str("scatter_by_shared_search<{}, {}>(p)", type_name(key), kHashBits);
            };
            candidate.launches = {describe(anchor, layout, blocks * kThreads, call)};
            candidate.launches[0].shared_bytes =
                (4 << kHashBits) + static_cast<int>(layout.count(kPosition).range().max) * byte_size(key);
          }};
}

void describe_lasts(const Anchor& anchor, const Layout& layout, Candidate& candidate) {
  const Dim keys = ir::element_count(layout.indexed);
  const BufferId lasts = add_scratch(candidate, 4 * layout.count(kRow) * keys);
  for (const std::string_view step : {"clear", "find", "replace"}) {
    const auto call = [&](KernelSource& source) {
      const std::string start = source.pointer(lasts, DataType::kU32);
      const std::string rows = source.index(layout.count(kRow));
      return str("Lasts{{{}, {}, {}}}.{}(p)", start, rows, source.index(keys), step);
    };
    const Dim items = layout.count(kRow) * layout.count(kPosition) * (step == "replace" ? layout.count(kSlice) : 1);
    candidate.launches.push_back(describe(anchor, layout, items, call));
  }
}

Offer lasts_offer(const Problem& problem, const Layout& layout, const Workload& replacing) {
  const auto keys = static_cast<double>(problem.at(layout.count(kRow) * layout.count(kPosition)));
  const Workload marking{.blocks = keys / kThreads,
                         .memory_bytes = 8 * keys,
                         .cache_bytes = 100 * keys,
                         .instructions = 60,
                         .round_trips = 3};
  return {
      "scatter by last places", 2 * launch_us(problem.target, marking) + launch_us(problem.target, replacing),
      [&anchor = *problem.region.anchor, layout](Candidate& candidate) { describe_lasts(anchor, layout, candidate); }};
}

// The ways in which a block has a part of the result to itself.
Offers offers_for_parts(const Problem& problem, const Job& job) {
  Offers offers = totals_offers(problem, job);
  for (Offer& offer : owners_offers(problem, job)) offers.push_back(std::move(offer));
  return offers;
}

// Whether all that the region does is to store each element of the view, in order, with little arithmetic.
bool fills(const lower::Region& region, const View& view) {
  if (region.anchor || !region.stages.empty() || region.inner_axes > 0 || region.stores.size() != 1) return false;
  const lower::Store& store = region.stores[0];
  return store.buffer == view.buffer && store.type == view.type && is_dense(view) &&
         store.offset == view.offset + flat_index(region, region.outer_axes()) &&
         ir::element_count(region.axes) == ir::element_count(view.shape) &&
         std::ranges::count(lower::buffers_read(region), view.buffer) == 0 &&
         instruction_count(region) <= kMostFillingInstructions;
}

}  // namespace

Offers offer_scatter(const Problem& problem) {
  const Anchor& anchor = *problem.region.anchor;
  if (!anchor.op.is<ir::Scatter>()) return {};
  const Layout layout = layout_of(anchor);
  const Dim count = ir::element_count(layout.counts());
  const auto items = static_cast<double>(problem.at(count));
  Workload work{.blocks = items / kThreads,
                .threads = kThreads,
                .memory_bytes = 3 * items * layout.width * byte_size(anchor.outputs[0].type),
                .instructions = 80,
                .round_trips = 4};

  Offers offers;
  for (const Offer& sort : offer_sorts(problem, sort_job(layout))) {
    offers.push_back(
        {"scatter by " + sort.tactic, sort.estimate_us + 2 * launch_us(problem.target, work),
         [&anchor, layout, sort](Candidate& candidate) { describe_sorted(anchor, layout, sort, candidate); }});
  }
  if (anchor.op.get<ir::Scatter>().combine == ir::Combine::kReplace)
    offers.push_back(lasts_offer(problem, layout, work));
  if (layout.count(kPosition).range().max <= kLongestSharedSearch &&
      !needs_64_bits(layout.count(kPosition) * layout.count(kSlice) + kThreads))
    offers.push_back(shared_search_offer(problem, layout, work));
  if (layout.count(kPosition).range().max <= kLongestSearch) {
    const auto positions = static_cast<double>(problem.at(layout.count(kPosition)));
    work.instructions += 20 * positions;
    work.round_trips += positions / 6;
    offers.push_back(
        {"scatter by search", launch_us(problem.target, work), [&anchor, layout, count](Candidate& candidate) {
           candidate.launches = {describe(anchor, layout, count, [](KernelSource&) { return "scatter_by_search(p)"; })};
         }});
  }
  for (Offer& offer : offers_for_parts(problem, {anchor})) offers.push_back(std::move(offer));
  if (std::optional<Offer> piled = piles_offer(problem, layout, work)) offers.push_back(std::move(*piled));
  return offers;
}

Offers offer_filling_scatter(const Problem& problem) {
  const std::vector<lower::Region>& stages = problem.region.stages;
  if (stages.size() != 2 || !stages[1].anchor || !stages[1].anchor->op.is<ir::Scatter>() ||
      !fills(stages[0], stages[1].anchor->outputs[0]))
    return {};
  const Anchor& anchor = *stages[1].anchor;
  // Updates or indices that lay in what the fill writes would not be there yet.
  if (std::ranges::count(anchor.inputs, anchor.outputs[0].buffer, &View::buffer) > 1) return {};
  Offers offers = offers_for_parts(problem, {anchor, &stages[0]});
  for (Offer& offer : offers) offer.tactic = "filling " + offer.tactic;
  return offers;
}

}  // namespace cam::cuda
