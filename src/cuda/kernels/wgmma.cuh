// Shared-memory operands of wgmma.
#pragma once

#include "ring_place.cuh"

// Describes a tile whose rows are kRowBytes long and swizzled over that length, as TMA leaves them. Adding
// bytes / 16 to a descriptor moves it along, or down, the tile: the swizzle depends on the address alone, so a
// tile may start at any row. Each run of eight rows starts kRunRows after the last.
template <int kRowBytes, int kRunRows = 8>
CAM_DEVICE u64 tile_descriptor(u32 shared) {
  constexpr u64 kSwizzle = kRowBytes == 128 ? 1 : kRowBytes == 64 ? 2 : 3;
  constexpr u64 kRunStride = kRunRows * kRowBytes / 16;
  return kSwizzle << 62 | kRunStride << 32 | u64{1} << 16 | (shared & 0x3ffff) >> 4;
}

// Describes a tile of 16-bit elements that lies with K outermost, in blocks of 64 rows by kDepthBytes along K. Adding
// kTransposedStep moves it on by one instruction's share of K.
template <int kDepthBytes>
CAM_DEVICE u64 transposed_descriptor(u32 shared) {
  return u64{1} << 62 | u64{1024 / 16} << 32 | u64{64 * kDepthBytes / 16} << 16 | (shared & 0x3ffff) >> 4;
}
constexpr int kTransposedStep = 16 * 128 / 16;

template <class T, int N>
CAM_DEVICE void pin_all(T (&registers)[N]) {
  CAM_UNROLL
  for (int i = 0; i < N; ++i) pin(registers[i]);
}
