// A product's factors as TMA reads them, and the generated functions that load one step of each.
#pragma once

#include <optional>
#include <vector>

#include "cuda/codegen/kernel_source.h"
#include "cuda/tactics/product.h"

namespace cam::cuda {

// K is taps_x * taps_y runs of `channels` elements. Each run is padded to whole steps: past its end A reads zeros.
struct TmaTerm {
  lower::BufferId a_buffer = 0, b_buffer = 0;
  Dim a_offset, b_offset;  // Elements, as are the strides.
  int64_t channels = 0;
  int64_t taps_x = 1, taps_y = 1;
  Dim b_row_stride, b_batch_stride;  // A batch stride of 0: one matrix serves the whole batch.

  // A is a matrix...
  Dim a_row_stride, a_batch_stride;
  // ...or, if these are not empty, pixels: along x, y and the images.
  Shape pixel_sizes, pixel_strides;
  Sizes window_strides, dilations, lower_corner, upper_corner;
  Shape output_sizes;

  bool is_im2col() const { return !pixel_sizes.empty(); }
};

// Nothing if a size, stride or window is beyond TMA.
std::optional<std::vector<TmaTerm>> tma_terms(const Product& product);

struct TmaTiling {
  int tile_m = 64, tile_n = 64;
  int step_bytes = 128;
  int lane = 8;
  int pair_m = 1, pair_n = 1;
};

int step_count(const std::vector<TmaTerm>& terms, DataType type, int step_bytes);

// Defines Origin, locate(), load_a(), load_b() and prefetch_maps() for kernels/wgmma_gemm.cuh.
void write_tma_loads(KernelSource& source, const Product& product, const std::vector<TmaTerm>& terms,
                     const TmaTiling& tiling);

}  // namespace cam::cuda
