// What both product kernels ask of a generated epilogue. It works on chunks: kLane consecutive columns of one row,
// the four threads of a quad holding neighbouring chunks. Loading is apart from finishing, so that a kernel can
// ask for inputs long before it has its sums. Every function takes coordinates outside the result, and must be
// called by whole warps. With twin weights, a chunk holds the sums of the first product and then those of the second.
//
//   ColumnInputs column_inputs(p, batch, n)    constants that depend on the column alone, such as a bias
//   RowLoads row_loads(p, m)                   the summaries of folded norms
//   RowInputs row_inputs(RowLoads)             their moments
//   PointInputs point_inputs(p, batch, m, n)   other operands, such as a residual
//   void finish_chunk(p, batch, m, n, Chunk sums, ColumnInputs, RowInputs, PointInputs, summariser = ChunkSummariser)
//
// A norm between two products is folded into them through summaries: for each 32 columns of a row, their sum and
// their squared distance from their own mean. Unlike a sum of squares, these do not cancel when the mean is large.
#pragma once

#include "prelude.cuh"

CAM_DEVICE float quad_sum(float x) {
  x += shuffle_xor(x, 1);
  return x + shuffle_xor(x, 2);
}

// Among kCount lanes that are kApart apart, part j of the i-th lane's values becomes part i of the j-th's.
template <int kCount, int kApart, class T, int kSize>
CAM_DEVICE void transpose_among_lanes(Vector<T, kSize>& values) {
  constexpr int kPart = kSize / kCount;
  CAM_UNROLL
  for (int mask = 1; mask < kCount; mask *= 2) {
    const bool is_upper = thread_index() & mask * kApart;
    CAM_UNROLL
    for (int i = 0; i < kSize; ++i) {
      if (i / kPart & mask) continue;
      T &low = values.at[i], &high = values.at[i + kPart * mask];
      const T traded = shuffle_xor(is_upper ? low : high, mask * kApart);
      low = is_upper ? traded : low;
      high = is_upper ? high : traded;
    }
  }
}

using Summary = Vector<float, 2>;

struct ChunkSummariser {
  CAM_DEVICE void add(float* place, bool inside, const float (&x)[8]) const {
    const float sum = quad_sum(((x[0] + x[1]) + (x[2] + x[3])) + ((x[4] + x[5]) + (x[6] + x[7])));
    const float mean = sum * (1.0f / 32);
    float even = 0, odd = 0;
    CAM_UNROLL
    for (int i = 0; i < 8; i += 2) {
      even = fmaf(x[i] - mean, x[i] - mean, even);
      odd = fmaf(x[i + 1] - mean, x[i + 1] - mean, odd);
    }
    const Summary summary = {{sum, quad_sum(even + odd)}};
    if (inside && thread_index() % 4 == 0) *reinterpret_cast<Summary*>(place) = summary;
  }
};

// Takes up to kMostChunks of one row in order, and gives each an equal share of their joint summary. Readers find the
// same moments, for a fraction of the shuffles and stores.
template <int kMostChunks>
struct RowSummariser {
  Summary* first = nullptr;
  bool is_empty = true;
  int count = 0;  // Of those inside the result, which come first.
  float origin = 0, sum = 0, squares = 0;

  CAM_DEVICE void add(float* place, bool inside, const float (&x)[8]) {
    if (is_empty) {
      first = reinterpret_cast<Summary*>(place);
      origin = shuffle(x[0], thread_index() % 32 / 4 * 4);
      is_empty = false;
    }
    float new_sum = sum, new_squares = squares;
    CAM_UNROLL
    for (int i = 0; i < 8; ++i) {
      new_sum += x[i] - origin;
      new_squares = fmaf(x[i] - origin, x[i] - origin, new_squares);
    }
    sum = inside ? new_sum : sum;
    squares = inside ? new_squares : squares;
    count += inside ? 1 : 0;
  }

  CAM_DEVICE void store() const {
    if (is_empty) return;
    const float share = fast_reciprocal(count), each = quad_sum(sum) * share;
    const Summary summary = {{fmaf(32, origin, each), fmaf(each, each * (-1.0f / 32), quad_sum(squares) * share)}};
    CAM_UNROLL
    for (int i = 0; i < kMostChunks; i += 4) {
      if (const int own = i + thread_index() % 4; own < count) first[own] = summary;
    }
  }
};

// Over the eight rows of a warp's chunks.
CAM_DEVICE float column_sum(float x) {
  CAM_UNROLL
  for (int mask = 4; mask < 32; mask *= 2) x += shuffle_xor(x, mask);
  return x;
}

// The same summaries for a group norm, of eight rows by kColumns. Squared distances go `apart` after their sums.
template <int kColumns>
CAM_DEVICE void store_packet_summaries(float* to, int apart, bool inside, const float (&x)[8]) {
  Vector<float, 8 / kColumns> sums, distances;
  CAM_UNROLL
  for (int packet = 0; packet < 8 / kColumns; ++packet) {
    const float* own = x + packet * kColumns;
    float sum = own[0], squares = 0;
    CAM_UNROLL
    for (int i = 1; i < kColumns; ++i) sum += own[i];
    sums.at[packet] = column_sum(sum);
    const float mean = sums.at[packet] * (1.0f / (8 * kColumns));
    CAM_UNROLL
    for (int i = 0; i < kColumns; ++i) squares = fmaf(own[i] - mean, own[i] - mean, squares);
    distances.at[packet] = column_sum(squares);
  }
  const int row = thread_index() % 32 / 4;
  if (inside && row < 2) *reinterpret_cast<decltype(sums)*>(to + row * apart) = row == 0 ? sums : distances;
}

struct Moments {
  float mean, scale;  // The scale is 1 / sqrt(variance + epsilon).
};

// A quad's share of one row's summaries, loaded but not yet combined.
template <int kCount>
struct RowSummaries {
  static constexpr int kWidth = kCount % 2 == 0 ? 2 : 1;
  static constexpr int kLoads = (kCount + 4 * kWidth - 1) / (4 * kWidth);
  Vector<float, 2 * kWidth> loaded[kLoads];

  static CAM_DEVICE int first_of(int load) { return (4 * load + thread_index() % 4) * kWidth; }
  static CAM_DEVICE bool exists(int load) { return kCount % (4 * kWidth) == 0 || first_of(load) < kCount; }

  CAM_DEVICE void load(const float* row) {
    CAM_UNROLL
    for (int i = 0; i < kLoads; ++i) {
      loaded[i] = {};
      if (exists(i)) loaded[i] = *reinterpret_cast<const Vector<float, 2 * kWidth>*>(row + 2 * first_of(i));
    }
  }

  template <bool kCentred>
  CAM_DEVICE Moments combine(float epsilon) const {
    float mean = 0, squares = 0;
    if constexpr (kCentred) {
      CAM_UNROLL
      for (int i = 0; i < kLoads * kWidth; ++i) mean += loaded[i / kWidth].at[i % kWidth * 2];
      mean = quad_sum(mean) * (1.0f / (32 * kCount));
    }
    CAM_UNROLL
    for (int i = 0; i < kLoads * kWidth; ++i) {
      const float* summary = loaded[i / kWidth].at + i % kWidth * 2;
      const float offset = fmaf(summary[0], 1.0f / 32, -mean);
      if (exists(i / kWidth)) squares += fmaf(32 * offset, offset, fabsf(summary[1]));
    }
    return {mean, fast_rsqrt(fmaf(quad_sum(squares), 1.0f / (32 * kCount), epsilon))};
  }
};
