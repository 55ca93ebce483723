#include "cuda/rewrites/depthwise_weights.h"

#include <utility>

#include "cuda/codegen/loop_nest.h"
#include "cuda/tactics/window_tile.h"

namespace cam::cuda {
namespace {

using lower::Expr;
using lower::Region;

// Points the convolution at a new buffer, and returns the region that fills it.
Region move_weights(Region& convolution, const WindowGeometry& geometry, std::vector<lower::Buffer>& buffers) {
  lower::View& weights = convolution.anchor->inputs[1];
  const DataType type = sum_type(convolution);
  const auto moved = static_cast<BufferId>(buffers.size());
  const auto kind =
      buffers[weights.buffer].is_constant() ? lower::Buffer::Kind::kDerived : lower::Buffer::Kind::kScratch;
  buffers.push_back({.kind = kind, .type = type, .count = geometry.taps() * geometry.channels});

  Region copy{.axes = {geometry.taps(), geometry.channels}, .origin = convolution.origin};
  const Dim from = weights.offset + copy.axis(1) * geometry.taps() + copy.axis(0);
  copy.exprs = {{.kind = Expr::Kind::kLoad, .type = weights.type, .buffer = weights.buffer, .index = from},
                {.kind = Expr::Kind::kScalar, .type = type, .scalar = ir::Scalar::kCast, .arguments = {0}}};
  copy.stores = {{moved, type, flat_index(copy, 2), 1}};

  Shape strides = ir::dense_strides(weights.shape);
  for (Dim& stride : strides) stride = stride * geometry.channels;
  strides.front() = 1;
  weights = {moved, type, 0, weights.shape, std::move(strides)};
  return copy;
}

}  // namespace

void lay_out_depthwise_weights(lower::Schedule& schedule) {
  std::vector<lower::Buffer>& buffers = schedule.flow.buffers;
  for (int32_t segment = 0; segment < std::ssize(schedule.segments); ++segment) {
    if (segment == schedule.flow.setup) continue;
    std::vector<Region> regions;
    for (Region& region : schedule.segments[segment]) {
      const std::optional<WindowGeometry> geometry = geometry_of(region);
      if (geometry && geometry->has_weights) {
        Region copy = move_weights(region, *geometry, buffers);
        (buffers.back().is_constant() ? schedule.segments[schedule.flow.setup] : regions).push_back(std::move(copy));
      }
      regions.push_back(std::move(region));
    }
    schedule.segments[segment] = std::move(regions);
  }
}

}  // namespace cam::cuda
