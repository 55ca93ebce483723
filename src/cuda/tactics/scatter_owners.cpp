// Scatters of a few thousand slices in one launch, as kernels/scatter_owners.cuh tells.
#include <algorithm>
#include <cmath>

#include "cuda/codegen/loop_nest.h"
#include "cuda/tactics/scatter_launch.h"

namespace cam::cuda::scatter {
namespace {

constexpr int64_t kMostItems = 16384;
constexpr int kOwnerThreads = 1024, kWarps = kOwnerThreads / 32, kLongRun = 64;

Dim items_of(const Layout& layout) { return layout.count(kRow) * layout.count(kPosition); }
Dim places_of(const Layout& layout) { return layout.count(kRow) * ir::element_count(layout.indexed); }
int items_each(const Layout& layout) {
  return static_cast<int>(std::max<int64_t>(ceil_div(items_of(layout).range().max, kOwnerThreads), 1));
}

void define_start(KernelSource& source, const Job& job, int width) {
  source.flag("kFills", job.fill != nullptr);
  source.line("CAM_DEVICE auto start_of(const Params& p, const Element* target) {{");
  if (job.fill != nullptr) {
    source.line("const u32 place = target - ({} + {});", source.pointer(job.result().buffer, job.result().type),
                source.index(job.result().offset));
    return_filled(source, *job.fill, "place", width);
  } else {
    source.line("return load_packed<kWidth>(target);");
  }
  source.line("}}");
}

Launch describe_owners(const Job& job, const Layout& layout, int owners) {
  const int each = items_each(layout);
  const auto define = [&](KernelSource& source) {
    source.constants({{"kEach", each}, {"kOwners", owners}});
    define_size(source, "keys", ir::max(ir::element_count(layout.indexed), 1));
    define_size(source, "places", places_of(layout));
    define_size(source, "items", items_of(layout));
    define_start(source, job, layout.width);
    source.include("scatter_owners.cuh");
  };
  const Dim work = ir::element_count(layout.counts()) + (job.fill != nullptr ? place_count(layout) : 0);
  Launch launch = describe(job.anchor, layout, owners * kOwnerThreads * ir::min(work, 1),
                           [](KernelSource&) { return "Owner{p}.run()"; }, {kOwnerThreads, 1, define});
  const int listed = each * kOwnerThreads;
  launch.shared_bytes = kOwnerThreads * layout.width * byte_size(compute_type(job.result().type)) + 6 * listed +
                        4 * (kWarps + 1 + listed / kLongRun) + 2 * kWarps * kLongRun;
  return launch;
}

double price(const Problem& problem, const Job& job, const Layout& layout) {
  const auto at = [&](const Dim& dim) { return static_cast<double>(problem.at(dim)); };
  const double owners = problem.target.sm_count, items = at(items_of(layout));
  const double places = job.fill != nullptr ? at(places_of(layout)) : std::min(at(places_of(layout)), items);
  const double run = items / std::max(places, 1.0), listed = items / owners;
  const double turns = std::ceil(places / owners * std::ceil(at(layout.count(kSlice)) / 32) / kWarps);
  const double bytes = (items + 2 * places) * at(layout.count(kSlice)) * layout.width * byte_size(job.result().type);
  const double searches = job.fill != nullptr ? 1 : run + 1;
  return launch_us(problem.target, {.blocks = owners,
                                    .threads = kOwnerThreads,
                                    .registers = 64,
                                    .memory_bytes = bytes,
                                    .cache_bytes = bytes + 8 * items * owners,
                                    .instructions = 100 + 25 * items_each(layout) +
                                                    turns * (80 + searches * listed / 3 + (8 + layout.width) * run),
                                    .round_trips = 4 + turns * (2 + run / 8)});
}

}  // namespace

Offers owners_offers(const Problem& problem, const Job& job) {
  const Layout widest = layout_of(job.anchor);
  const Dim elements = ir::element_count(job.result().shape);
  if (items_of(widest).range().max > kMostItems || needs_64_bits(places_of(widest)) ||
      (job.fill != nullptr && (place_count(widest) * widest.width != elements || needs_64_bits(elements))))
    return {};
  Offers offers;
  for (const int bytes : {16, 8}) {
    const Layout layout = layout_of(job.anchor, bytes);
    // Narrower slices are for more warps, where some would be idle.
    if (bytes < 16 && (layout.width == widest.width ||
                       problem.at(place_count(layout)) > int64_t{kOwnerThreads} * problem.target.sm_count))
      break;
    offers.push_back({str("scatter by owners x{}", layout.width), price(problem, job, layout),
                      [job, layout, owners = problem.target.sm_count](Candidate& candidate) {
                        candidate.launches = {describe_owners(job, layout, owners)};
                      }});
  }
  return offers;
}

}  // namespace cam::cuda::scatter
