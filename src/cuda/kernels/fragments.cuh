// Small products of 16-bit floats on tensor cores, with operands loaded straight into registers.
//
// A sum does not care in which order it takes K. So of each 32 places along K, lane 4g + q holds the eight from 8q,
// of row g, for both operands. That is one 16-byte load, where the natural order would take four.
#pragma once

#include "scalar.cuh"

CAM_DEVICE int fragment_row() { return static_cast<u32>(thread_index()) % 32 / 4; }
CAM_DEVICE int fragment_quarter() { return static_cast<u32>(thread_index()) % 4; }

// This lane's part of chunk number `chunk` of a row of `depth` elements, which is aligned to kRun of them.
template <int kRun, class T>
CAM_DEVICE Packed<T, 8> load_fragment(const T* row, int chunk, int depth, bool has_row) {
  const int first = 32 * chunk + 8 * fragment_quarter();
  Packed<T, 8> fragment{};
  CAM_UNROLL
  for (int i = 0; i < 8; i += kRun) {
    const auto run = load_packed<kRun>(row + first + i, has_row && first + i < depth);
    CAM_UNROLL
    for (int word = 0; word < run.kWords; ++word) fragment.words[i / 2 + word] |= u32{run.words[word]} << i % 2 * 16;
  }
  return fragment;
}

// sums[0..1] are row g of `upper` times rows 2q and 2q + 1 of `right`; sums[2..3] are the same of `lower`.
template <class T>
CAM_DEVICE void multiply_fragments(float* sums, const Packed<T, 8>& upper, const Packed<T, 8>& lower,
                                   const Packed<T, 8>& right) {
  CAM_UNROLL
  for (int i = 0; i < 4; i += 2) {
    const u32 left[4] = {upper.words[i], lower.words[i], upper.words[i + 1], lower.words[i + 1]};
    mma(T{}, sums, left, right.words[i], right.words[i + 1]);
  }
}
