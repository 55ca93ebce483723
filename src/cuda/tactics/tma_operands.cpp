#include "cuda/tactics/tma_operands.h"

#include <algorithm>

namespace cam::cuda {
namespace {

constexpr int kWidestSwizzleBytes = 128;

bool describe_matrices(const Product& product, const Factors& factors, TmaTerm& term) {
  const size_t a_rank = factors.a.shape.size();
  const size_t b_rank = factors.b.shape.size();
  const size_t b_k_axis = factors.transpose_b ? b_rank - 1 : b_rank - 2;
  if (!factors.a.strides[a_rank - 1].is(1) || !factors.b.strides[b_k_axis].is(1)) return false;
  term.channels = factors.k.value();
  term.a_row_stride = product.m.is(1) ? factors.k : factors.a.strides[a_rank - 2];
  term.b_row_stride = product.n.is(1) ? factors.k : factors.b.strides[factors.transpose_b ? b_rank - 2 : b_rank - 1];
  if (product.batch.is(1)) return true;
  const Dim batch = Dim::variable(0, product.batch);
  const std::optional<Dim> a_stride = ir::stride_of(batch_offset(product, factors.a, batch), 0);
  const std::optional<Dim> b_stride = ir::stride_of(batch_offset(product, factors.b, batch), 0);
  if (!a_stride || !b_stride) return false;
  term.a_batch_stride = *a_stride;
  term.b_batch_stride = *b_stride;
  return true;
}

// The far corner of the windows' starts, counted from the far edge. Any in one stride's range gives the same
// windows, which lets a constant serve a size that varies.
std::optional<int64_t> upper_corner_of(const Dim& size, const Dim& output, int64_t before, int64_t stride) {
  for (int64_t distance = 0; distance < 256; ++distance) {
    const int64_t corner = distance % 2 == 0 ? distance / 2 : -(distance + 1) / 2;
    if (ir::floor_div(size + before + corner - 1, stride) + 1 == output) return corner;
  }
  return {};
}

// Where the taps along x are adjacent in memory and never leave the row, they are one longer run of channels.
void merge_taps_along_x(TmaTerm& term, DataType type) {
  const bool is_inside = term.lower_corner[0] == 0 && term.upper_corner[0] + term.taps_x - 1 <= 0;
  const bool is_adjacent = term.dilations[0] == 1 && term.pixel_strides[0].is(term.channels);
  if (!is_inside || !is_adjacent || term.channels * byte_size(type) % kWidestSwizzleBytes == 0) return;
  term.channels *= term.taps_x;
  term.pixel_sizes[0] = term.pixel_sizes[0] - (term.taps_x - 1);
  term.upper_corner[0] += term.taps_x - 1;
  term.taps_x = 1;
}

bool describe_pixels(const Product& product, const Factors& factors, TmaTerm& term) {
  const ir::Window& window = factors.conv->window;
  const int spatial = static_cast<int>(window.size.size());
  if (factors.conv->transposed || factors.conv->groups != 1 || spatial > 2) return false;
  term.channels = factors.a.shape.back().value();
  term.b_row_stride = factors.k;

  // A missing or unit axis takes the stride that a dense one would have.
  Dim dense_stride = term.channels;
  bool is_matrix = true;
  for (const int axis : {spatial, spatial - 1 > 0 ? spatial - 1 : -1, 0}) {
    const Dim size = axis < 0 ? 1 : factors.a.shape[axis];
    const Dim stride = size.is(1) ? dense_stride : factors.a.strides[axis];
    is_matrix = is_matrix && (term.pixel_sizes.empty() || stride == dense_stride);
    term.pixel_sizes.push_back(size);
    term.pixel_strides.push_back(stride);
    dense_stride = stride * size;
  }
  for (const int axis : {spatial - 1, spatial - 2}) {
    const bool exists = axis >= 0;
    const Dim before = exists ? window.before[axis] : 0;
    const Dim output = exists ? window.output[axis] : 1;
    const Dim& size = term.pixel_sizes[term.output_sizes.size()];
    const int64_t taps = exists ? window.size[axis] : 1;
    const int64_t stride = exists ? window.strides[axis] : 1;
    const int64_t dilation = exists ? window.dilations[axis] : 1;
    if (!before.is_constant() || std::abs(before.value()) > 127 || stride > 8 || (taps - 1) * dilation > 127)
      return false;
    const std::optional<int64_t> upper = upper_corner_of(size, output, before.value(), stride);
    if (!upper) return false;
    is_matrix = is_matrix && taps == 1 && stride == 1 && before.is(0) && output == size;
    (axis == spatial - 1 ? term.taps_x : term.taps_y) = taps;
    term.window_strides.push_back(stride);
    term.dilations.push_back(dilation);
    term.lower_corner.push_back(-before.value());
    term.upper_corner.push_back(*upper);
    term.output_sizes.push_back(output);
  }
  if (is_matrix) {
    term.a_row_stride = term.pixel_strides[0];
    term.pixel_sizes.clear();
    term.pixel_strides.clear();
    return true;
  }
  merge_taps_along_x(term, product.type);
  // A window that lies wholly in the padding still needs a pixel to describe.
  return std::ranges::all_of(term.pixel_sizes, [](const Dim& size) { return size.range().max > 0; });
}

bool is_aligned(const TmaTerm& term, DataType type) {
  Shape spans = {term.a_offset,     term.b_offset,       term.channels,      term.a_row_stride,
                 term.b_row_stride, term.a_batch_stride, term.b_batch_stride};
  spans.insert(spans.end(), term.pixel_strides.begin(), term.pixel_strides.end());
  const auto is_usable = [&](const Dim& span) {
    return span.known_multiple() * byte_size(type) % 16 == 0 && span.typical() >= 0;
  };
  const bool repeats_rows = term.b_row_stride.is(0) || (!term.is_im2col() && term.a_row_stride.is(0)) ||
                            std::ranges::any_of(term.pixel_strides, [](const Dim& stride) { return stride.is(0); });
  return !repeats_rows && std::ranges::all_of(spans, is_usable);
}

int steps_per_tap(const TmaTerm& term, DataType type, int step_bytes) {
  return static_cast<int>(ceil_div(term.channels * byte_size(type), step_bytes));
}

TensorMap a_map(const Product& product, const TmaTerm& term, const TmaTiling& tiling) {
  const int bytes = byte_size(product.type);
  const int rows = tiling.tile_m / tiling.pair_n;
  TensorMap map{.type = product.type,
                .sizes = {term.channels},
                .box = {tiling.step_bytes / bytes},
                .swizzle_bytes = tiling.step_bytes};
  const auto add_axis = [&](const Dim& size, const Dim& stride) {
    map.sizes.push_back(size);
    map.stride_bytes.push_back(stride * bytes);
  };
  if (term.is_im2col()) {
    for (int axis = 0; axis < 3; ++axis) add_axis(term.pixel_sizes[axis], term.pixel_strides[axis]);
    map.steps = {1, term.window_strides[0], term.window_strides[1], 1};
    map.pixels = rows;
    map.lower_corner = term.lower_corner;
    map.upper_corner = term.upper_corner;
    return map;
  }
  add_axis(product.m, term.a_row_stride);
  map.box.push_back(rows);
  if (!term.a_batch_stride.is(0)) {
    add_axis(product.batch, term.a_batch_stride);
    map.box.push_back(1);
  }
  return map;
}

// Row e + 2g + (2 tile_n / lane) j of the tile is column g lane + 2j + e, which gives thread q of each quad the
// `lane` columns from (4 group + q) lane on.
TensorMap b_map(const Product& product, const TmaTerm& term, const TmaTiling& tiling) {
  const int bytes = byte_size(product.type);
  TensorMap map{.type = product.type,
                .sizes = {term.channels * term.taps_x * term.taps_y},
                .box = {tiling.step_bytes / bytes},
                .swizzle_bytes = tiling.step_bytes};
  const auto add_axis = [&](const Dim& size, const Dim& stride, int box) {
    map.sizes.push_back(size);
    map.stride_bytes.push_back(stride * bytes);
    map.box.push_back(box);
  };
  if (tiling.lane == 2) {
    add_axis(product.n, term.b_row_stride, tiling.tile_n / tiling.pair_m);
  } else {
    add_axis(2, term.b_row_stride, 2);
    add_axis(ir::floor_div(product.n, tiling.lane), term.b_row_stride * tiling.lane, tiling.tile_n / tiling.lane);
    add_axis(tiling.lane / 2, term.b_row_stride * 2, tiling.lane / 2 / tiling.pair_m);
  }
  if (!term.b_batch_stride.is(0)) add_axis(product.batch, term.b_batch_stride, 1);
  return map;
}

void write_locate(KernelSource& source, const std::vector<TmaTerm>& terms) {
  source.line("struct Origin {{");
  source.line("int batch, m, x, y, image;");
  source.line("}};");
  source.line("CAM_DEVICE Origin locate(const Params& p, int batch, int m) {{");
  const auto pixels = std::ranges::find_if(terms, &TmaTerm::is_im2col);
  if (pixels == terms.end()) {
    source.line("return {{batch, m}};");
  } else {
    // Not bounded by M: the second tile of a pair may lie past the end.
    const std::vector<Dim> place =
        unflatten(source.variable("m", INT32_MAX), {0, pixels->output_sizes[1], pixels->output_sizes[0]});
    source.line("return {{batch, m, (int){}, (int){}, (int){}}};", source.index(place[2]), source.index(place[1]),
                source.index(place[0]));
  }
  source.line("}}");
}

std::string a_load(const TmaTerm& term, size_t index, bool multicast) {
  if (!term.is_im2col()) {
    return str("tma_load<{}>(to, p.rows{}, barrier, {{channel, origin.m{}}}, 3);", multicast, index,
               term.a_batch_stride.is(0) ? "" : ", origin.batch");
  }
  return str(
      "tma_load_im2col<{0}>(to, p.rows{1}, barrier, {{channel, origin.x * {2} + {3}, origin.y * {4} + {5}, "
      "origin.image}}, "
      "tap % {6}u * {7}, tap / {6}u * {8}, 3);",
      multicast, index, term.window_strides[0], term.lower_corner[0], term.window_strides[1], term.lower_corner[1],
      term.taps_x, term.dilations[0], term.dilations[1]);
}

std::string b_load(const TmaTerm& term, size_t index, const TmaTiling& tiling) {
  const std::string rows = tiling.lane == 2 ? str("n + half * {}", tiling.tile_n / 2)
                                            : str("0, n / {}, half * {}", tiling.lane, tiling.lane / 4);
  return str("tma_load<{}>(to, p.columns{}, barrier, {{tap * {} + channel, {}{}}}, 3);", tiling.pair_m > 1, index,
             term.channels, rows, term.b_batch_stride.is(0) ? "" : ", batch");
}

// Closes a function of `step` that runs the statement of the term that it falls in.
template <class Statement>
void write_by_term(KernelSource& source, DataType type, const std::vector<TmaTerm>& terms, int step_bytes,
                   Statement statement) {
  int first = 0;
  for (size_t i = 0; i < terms.size(); ++i) {
    const int steps = step_count({terms[i]}, type, step_bytes);
    const int per_tap = steps_per_tap(terms[i], type, step_bytes);
    source.line("if ({}) {{", i + 1 < terms.size() ? str("step < {}", first + steps) : "true");
    source.line("const int tap = {};", steps == per_tap ? "0" : str("(u32)(step - {}) / {}", first, per_tap));
    source.line("const int channel = (step - {} - tap * {}) * {};", first, per_tap, step_bytes / byte_size(type));
    source.line("return {}", statement(terms[i], i));
    source.line("}}");
    first += steps;
  }
  source.line("}}");
}

}  // namespace

std::optional<std::vector<TmaTerm>> tma_terms(const Product& product) {
  std::vector<TmaTerm> terms;
  for (const Factors& factors : product.terms) {
    if (!factors.k.is_constant() || factors.k.is(0) || !product.n.is_constant() || product.n.is(0)) return {};
    TmaTerm term{.a_buffer = factors.a.buffer,
                 .b_buffer = factors.b.buffer,
                 .a_offset = factors.a.offset,
                 .b_offset = factors.b.offset};
    const bool described =
        factors.conv ? describe_pixels(product, factors, term) : describe_matrices(product, factors, term);
    if (!described || !is_aligned(term, product.type)) return {};
    terms.push_back(std::move(term));
  }
  return terms;
}

int step_count(const std::vector<TmaTerm>& terms, DataType type, int step_bytes) {
  int64_t steps = 0;
  for (const TmaTerm& term : terms) steps += term.taps_x * term.taps_y * steps_per_tap(term, type, step_bytes);
  return static_cast<int>(steps);
}

void write_tma_loads(KernelSource& source, const Product& product, const std::vector<TmaTerm>& terms,
                     const TmaTiling& tiling) {
  const int bytes = byte_size(product.type);
  source.line("CAM_DEVICE void prefetch_maps(const Params& p) {{");
  for (size_t i = 0; i < terms.size(); ++i) {
    const TmaTerm& term = terms[i];
    source.add_tensor_map(str("rows{}", i), term.a_buffer, term.a_offset * bytes, a_map(product, term, tiling));
    source.add_tensor_map(str("columns{}", i), term.b_buffer, term.b_offset * bytes, b_map(product, term, tiling));
    source.line("prefetch_tensor_map(p.columns{});", i);
    source.line("prefetch_tensor_map(p.rows{});", i);
  }
  source.line("}}");
  write_locate(source, terms);
  source.line("CAM_DEVICE void load_a(const Params& p, const Origin& origin, int step, u32 to, u32 barrier) {{");
  write_by_term(source, product.type, terms, tiling.step_bytes,
                [&](const TmaTerm& term, size_t i) { return a_load(term, i, tiling.pair_n > 1); });
  source.line("CAM_DEVICE void load_b(const Params& p, int batch, int n, int half, int step, u32 to, u32 barrier) {{");
  write_by_term(source, product.type, terms, tiling.step_bytes,
                [&](const TmaTerm& term, size_t i) { return b_load(term, i, tiling); });
}

}  // namespace cam::cuda
