#include "cuda/tactics/scatter_launch.h"

#include <algorithm>

#include "cuda/codegen/loop_nest.h"

namespace cam::cuda::scatter {
namespace {

using lower::Anchor;
using lower::View;

// The updates' coordinates, from the C++ variables that have their roles' names. Those of the `absent` role are 0.
std::vector<Dim> place_of(KernelSource& source, const Layout& layout, std::optional<Role> absent) {
  constexpr const char* kNames[] = {"row", "position", "slice"};
  std::vector<Dim> place(layout.roles.size());
  for (const Role role : {kRow, kPosition, kSlice}) {
    if (role == absent) continue;
    const std::vector<Dim> part =
        split_index(source, source.variable(kNames[role], layout.count(role)), layout.extents[role]);
    for (size_t axis = 0, next = 0; axis < place.size(); ++axis) {
      if (layout.roles[axis] == role) place[axis] = part[next++];
    }
  }
  if (layout.width > 1) place.back() = place.back() * layout.width;
  return place;
}

void define_key(KernelSource& source, const Anchor& anchor, const Layout& layout) {
  source.line("CAM_DEVICE i64 unreported_key(const Params& p, int row, int position) {{");
  load_indices(source, anchor, place_of(source, layout, kSlice));
  source.line("u64 key = 0;");
  for (size_t k = 0; k < layout.indexed.size(); ++k)
    source.line("key = key * {} + indices[{}];", source.index(layout.indexed[k]), k);
  source.line("return inside ? (i64)key : -1;");
  source.line("}}");
}

void define_target(KernelSource& source, const Anchor& anchor, const Layout& layout) {
  source.line("CAM_DEVICE auto* target_at(const Params& p, int row, int slice, i64 key) {{");
  const std::vector<Dim> place = place_of(source, layout, kPosition);
  const std::vector<Dim> indices =
      split_index(source, source.variable("key", ir::element_count(layout.indexed)), layout.indexed);
  std::vector<Dim> target;
  size_t next = 0;
  for (const int from : anchor.op.get<ir::Scatter>().sources)
    target.push_back(from == ir::kIndexed ? indices[next++] : place[from]);
  source.line("return {};", address_of(source, anchor.outputs[0], target));
  source.line("}}");
}

}  // namespace

Layout layout_of(const Anchor& anchor, int most_bytes) {
  const ir::Axes& sources = anchor.op.get<ir::Scatter>().sources;
  const Shape& shape = anchor.inputs[1].shape;
  Layout layout;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const bool varies = std::any_of(anchor.inputs.begin() + 2, anchor.inputs.end(), [&](const View& index) {
      return !index.shape.empty() && !index.shape[axis].is(1) && !index.strides[axis].is(0);
    });
    layout.roles.push_back(std::ranges::count(sources, axis) == 0 ? kPosition : varies ? kRow : kSlice);
    layout.extents[layout.roles.back()].push_back(shape[axis]);
  }
  for (size_t axis = 0; axis < sources.size(); ++axis) {
    if (sources[axis] == ir::kIndexed) layout.indexed.push_back(anchor.outputs[0].shape[axis]);
  }
  const int last = static_cast<int>(shape.size()) - 1;
  if (last >= 0 && layout.roles.back() == kSlice && sources.back() == last) {
    layout.width = std::min(vector_width(anchor.inputs[1], most_bytes), vector_width(anchor.outputs[0], most_bytes));
    layout.extents[kSlice].back() = ir::floor_div(shape.back(), layout.width);
  }
  return layout;
}

Dim place_count(const Layout& layout) {
  return layout.count(kRow) * ir::element_count(layout.indexed) * layout.count(kSlice);
}

bool is_dense(const View& view) {
  const Shape strides = ir::dense_strides(view.shape);
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (!view.shape[axis].is(1) && view.strides[axis] != strides[axis]) return false;
  }
  return true;
}

std::string address_of(KernelSource& source, const View& view, const std::vector<Dim>& place) {
  const std::string pointer = source.pointer(view.buffer, view.type);
  return str("{} + {}", pointer, source.index(view.shape.empty() ? view.offset : offset_in(view, place)));
}

void load_indices(KernelSource& source, const Anchor& anchor, const std::vector<Dim>& place) {
  const ir::Axes& sources = anchor.op.get<ir::Scatter>().sources;
  source.line("u64 indices[{}];", anchor.inputs.size() - 1);
  source.line("bool inside = true;");
  for (size_t axis = 0, k = 0; axis < sources.size(); ++axis) {
    if (sources[axis] != ir::kIndexed) continue;
    const std::string size = source.index(anchor.outputs[0].shape[axis]);
    source.line("indices[{}] = from_start(load_value({}), {});", k, address_of(source, anchor.inputs[2 + k], place),
                size);
    source.line("inside &= indices[{}] < (u64)({});", k++, size);
  }
}

void define_basics(KernelSource& source, const Anchor& anchor) {
  constexpr std::string_view kCombined[] = {"update", "scalar::add(old, update)", "scalar::mul(old, update)",
                                            "scalar::min(old, update)", "scalar::max(old, update)"};
  source.alias("Element", anchor.outputs[0].type);
  source.alias("Value", compute_type(anchor.outputs[0].type));
  source.line("CAM_DEVICE void report_bad_index(const Params& p) {{ {}; }}", source.report_fault(anchor.fault));
  source.line("CAM_DEVICE Value combined(Value old, Value update) {{ return {}; }}",
              kCombined[static_cast<int>(anchor.op.get<ir::Scatter>().combine)]);
}

void return_filled(KernelSource& source, const lower::Region& fill, std::string_view place, int width) {
  const Dim count = ir::element_count(fill.axes);
  const lower::Region flat = reshaped(fill, {count});
  // At least 1, since a function for vectors is written even where none is whole.
  const Dim vector = source.declare(str("{} / {}", place, width), ir::max(ir::floor_div(count, width), 1));
  source.line("return {};", Emitter(source, flat, {.axes = {vector * width}, .width = width}).pack(flat.stores[0]));
}

Launch finish(KernelSource& source, const Dim& blocks, const std::function<std::string(KernelSource&)>& call,
              const Method& method) {
  if (method.define) method.define(source);
  source.open_kernel("scatter", method.threads, method.blocks_per_sm);
  source.line("wait_for_dependencies();");
  source.line("{};", call(source));
  source.line("}}");
  Launch launch = source.finish("scatter");
  launch.grid[0] = blocks;
  launch.threads = method.threads;
  return launch;
}

Launch describe(const Anchor& anchor, const Layout& layout, const Dim& items,
                const std::function<std::string(KernelSource&)>& call, const Method& method) {
  KernelSource source;
  define_basics(source, anchor);
  source.constants({{"kThreads", method.threads}, {"kWidth", layout.width}, {"kStretch", kStretch}});
  define_size(source, "count", ir::element_count(layout.counts()));
  define_size(source, "positions", ir::max(layout.count(kPosition), 1));
  define_size(source, "slices", ir::max(layout.count(kSlice), 1));
  define_locate(source, layout.counts());
  define_key(source, anchor, layout);
  define_target(source, anchor, layout);
  source.line("CAM_DEVICE auto update_at(const Params& p, int row, int position, int slice) {{");
  source.line("return load_packed<kWidth>({});", address_of(source, anchor.inputs[1], place_of(source, layout, {})));
  source.line("}}");
  source.include("scatter.cuh");
  return finish(source, ir::ceil_div(items, method.threads), call, method);
}

}  // namespace cam::cuda::scatter
