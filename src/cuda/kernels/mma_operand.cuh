// One factor of an mma.sync product: how a step of its tile gets into shared memory, and from there into fragments.
//
// The including source defines In, kThreads, kStepBytes and kLane.
#pragma once

#include "prelude.cuh"

constexpr int kStepElements = kStepBytes / sizeof(In);

struct Source {
  const void* address;
  bool inside;
};

enum class Reading {
  kAlongK,      // K is contiguous, in global memory and in the tile.
  kTransposed,  // The rows are, in both; fragments are read across. For 16 and 32 bits, in copies of 16 bytes.
  kScattered,   // Neither. Single elements are read along the rows, into a tile that is contiguous along K.
};

// The XOR spreads the eight lines of an ldmatrix over all banks.
template <int kLineBytes>
CAM_DEVICE u32 swizzled(u32 line, u32 byte) {
  return line * kLineBytes + (byte ^ (kLineBytes >= 128 ? line % 8 : line / 2 % 4) * 16);
}

// The column that goes in each row of B's tile, so that a thread's accumulators are kLane consecutive columns.
CAM_DEVICE u32 column_in_row(u32 row) {
  const u32 within = row % (4 * kLane);
  return row - within + within % 8 / 2 * kLane + within / 8 * 2 + within % 2;
}

CAM_DEVICE void round_fragment(u32 (&fragment)[4]) {
  if constexpr (kSameType<In, tf32>) {
    CAM_UNROLL
    for (u32& word : fragment) word = round_to_tf32(word);
  }
}

template <int kRows, int kCopyBytes, Reading kReading, bool kIsB>
struct Operand {
  static constexpr bool kTransposed = kReading == Reading::kTransposed;
  static constexpr int kLineBytes = kTransposed ? sizeof(In) * kRows : kStepBytes;
  static constexpr u32 kAcross = kLineBytes / kCopyBytes;
  static constexpr u32 kAllCopies = kRows * kStepBytes / kCopyBytes;
  static constexpr int kCopies = (kAllCopies + kThreads - 1) / kThreads;
  // Without cp.async, a step waits in registers while the one before is multiplied. Narrow copies would need too many.
  static constexpr bool kIsHeld = CAM_ARCH < 800 && kCopyBytes >= 8;
  static constexpr bool kIsBlocking = !kIsHeld && (CAM_ARCH < 800 || kCopyBytes < 4);
  static constexpr int kAtOnce = kIsBlocking && kCopies > 8 ? 8 : kCopies;

  using Piece = Vector<u32, (kCopyBytes + 3) / 4>;
  using Stored = Vector<u8, kCopyBytes>;

  Piece held[kAtOnce];

  struct Copy {
    int row, lower, k;  // It reads row + lower. The compiler knows `lower`, and so needs one address for all copies.
    u32 place;
  };

  // A fragment of single words reads 32 bytes from each of four lines.
  static CAM_DEVICE u32 transposed_place(u32 line, u32 byte) {
    return sizeof(In) == 4 ? line * kLineBytes + (byte ^ line % 4 * 32) : swizzled<kLineBytes>(line, byte);
  }

  // Whether a thread's copies differ only by whole runs of eight rows, and so in none of the bits that its own set.
  static constexpr u32 kLinesAtOnce = kThreads / kAcross;
  static constexpr bool kIsRegular = kReading == Reading::kAlongK && kAtOnce == kCopies && kLinesAtOnce % 8 == 0 &&
                                     (kThreads & (kThreads - 1)) == 0 && kLinesAtOnce > 0 && kAllCopies % kThreads == 0;

  // Where the threads outnumber the copies, some repeat another's.
  static CAM_DEVICE Copy copy_of(int i) {
    const u32 own = static_cast<u32>(thread_index()) % kThreads;
    const u32 copy = kIsRegular                   ? own
                     : kAllCopies % kThreads == 0 ? i * kThreads + own
                                                  : (i * kThreads + own) % kAllCopies;
    const u32 line = kReading == Reading::kScattered ? copy % kRows : copy / kAcross;
    const u32 byte = (kReading == Reading::kScattered ? copy / kRows : copy % kAcross) * kCopyBytes;
    const u32 lower = kIsRegular ? i * kLinesAtOnce : 0;
    const u32 place = swizzled<kLineBytes>(line, byte) + lower * kLineBytes;
    const int element = byte / sizeof(In);
    const auto row_of = [](u32 row) { return static_cast<int>(kIsB ? column_in_row(row) : row); };
    if constexpr (kTransposed) return {element, 0, static_cast<int>(line), transposed_place(line, byte)};
    return {row_of(line), row_of(lower), element, place};
  }

  CAM_DEVICE void store_held(int tile, int first) const {
    CAM_UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      u8* const place = shared_memory() + tile + copy_of(first + i).place;
      if constexpr (kCopyBytes >= 4) {
        *reinterpret_cast<Piece*>(place) = held[i];
      } else {
        *reinterpret_cast<Stored*>(place) = bit_cast<Vector<Stored, 4 / kCopyBytes>>(held[i]).at[0];
      }
    }
  }

  // `locate(row, lower, k)` gives a Source. `tile` is an offset in shared memory.
  template <class Locate>
  CAM_DEVICE void start_copying(int tile, bool is_wanted, Locate locate) {
    CAM_NO_UNROLL
    for (int first = 0; first < kCopies; first += kAtOnce) {
      CAM_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        const Copy copy = copy_of(first + i);
        const auto [address, inside] = locate(copy.row, copy.lower, copy.k);
        if constexpr (!kIsHeld && !kIsBlocking) {
          copy_async<kCopyBytes>(shared_address(shared_memory()) + tile + copy.place, address, is_wanted && inside);
        } else if constexpr (kCopyBytes >= 4) {
          held[i] = is_wanted && inside ? *static_cast<const Piece*>(address) : Piece{};
        } else if constexpr (kCopyBytes == 2) {
          held[i].at[0] = is_wanted && inside ? *static_cast<const u16*>(address) : 0;
        } else {
          held[i].at[0] = is_wanted && inside ? *static_cast<const u8*>(address) : 0;
        }
      }
      if constexpr (kIsBlocking) store_held(tile, first);
    }
  }

  CAM_DEVICE void finish_copying(int tile) const {
    if constexpr (kIsHeld) store_held(tile, 0);
  }

  // Sixteen rows from `first_row`, by 32 bytes along K. For B that is two fragments of eight columns.
  static CAM_DEVICE void load_fragment(u32 (&fragment)[4], u32 tile, u32 first_row, int slice) {
    const u32 lane = static_cast<u32>(thread_index()) % 32;
    const u32 row_half = kIsB ? lane / 16 : lane / 8 % 2, k_half = kIsB ? lane / 8 % 2 : lane / 16;
    if constexpr (kTransposed && sizeof(In) == 4) {
      const u8* const lines = shared_memory() + (tile - shared_address(shared_memory())) + 8 * slice * kLineBytes;
      CAM_UNROLL
      for (int i = 0; i < 4; ++i) {
        const u32 row = first_row + 8 * (kIsB ? i / 2 : i % 2) + lane / 4, k = 4 * (kIsB ? i % 2 : i / 2) + lane % 4;
        fragment[i] = *reinterpret_cast<const u32*>(lines + transposed_place(k, 4 * row));
      }
    } else if constexpr (kTransposed) {
      const u32 place = transposed_place(8 * k_half + lane % 8, 2 * first_row + 16 * row_half);
      load_matrices_transposed(fragment, tile + place + 16 * slice * kLineBytes);
    } else {
      const u32 place = swizzled<kLineBytes>(8 * row_half + lane % 8, 32 * slice + 16 * k_half);
      load_matrices(fragment, tile + place + first_row * kLineBytes);
    }
    round_fragment(fragment);
  }
};
