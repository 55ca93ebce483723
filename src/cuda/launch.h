// One kernel launch as plain data, with every size an expression. The plan stores these, and no GPU is needed to
// make or check them.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "lower/flow.h"

namespace cam::cuda {

using ir::Dim;
using ir::Shape;
using lower::BufferId;

// The inputs of cuTensorMapEncodeTiled or, if `pixels` is not 0, cuTensorMapEncodeIm2col. Axes are innermost first.
// Elements outside the tensor read as zero. A size that is 0 at run time is encoded as 1.
struct TensorMap {
  DataType type = DataType::kF16;
  Shape sizes;
  Shape stride_bytes;  // Of each axis but the first.
  Sizes box;           // An im2col map has one entry: the channels.
  Sizes steps;         // Element strides; empty means all 1.
  int swizzle_bytes = 0;
  int pixels = 0;
  Sizes lower_corner, upper_corner;
};

// A kernel takes one struct, whose members are its arguments in order, each naturally aligned.
struct Argument {
  enum class Kind : uint8_t {
    kPointer,    // The address of `buffer`, plus `value` bytes.
    kTensorMap,  // 128 bytes, aligned to 128: `map`, over that same address.
    kInt32,      // `value`. The run is refused if it does not fit.
    kInt64,
    kDivisor,  // The prelude's Divisor for `value`: three 32-bit words.
    kFault,    // The address of the context's fault word, to which a kernel writes its fault number plus 1.
    // A tactic leaves these two at 0, and the loader fills them in.
    kPrefetch,   // The prelude's Prefetch: `value` bytes from `buffer`.
    kBackwards,  // An int: whether to take the tiles from last to first.
    kCounters,   // The address of the context's kCounterCount 32-bit words. A kernel finds and leaves them zero.
  };

  Kind kind = Kind::kInt32;
  BufferId buffer = 0;
  Dim value;
  TensorMap map;

  bool names_buffer() const { return kind == Kind::kPointer || kind == Kind::kTensorMap; }
};

constexpr int kCounterCount = 16384;

struct Launch {
  // Complete CUDA C++ that includes only embedded files. It holds no text of the user's, and no buffer number, so
  // that equal layers share a cubin. A compiled program replaces it with `module`.
  std::string source;
  std::string entry;
  int32_t module = -1;

  std::array<Dim, 3> grid{1, 1, 1};  // In blocks. The launch is skipped if any is 0.
  int threads = 128;
  std::array<int, 3> cluster{1, 1, 1};
  int shared_bytes = 0;  // Dynamic.
  std::vector<Argument> arguments;

  int cluster_blocks() const { return cluster[0] * cluster[1] * cluster[2]; }
};

// Argument::buffer for a candidate's own scratch buffer number `index`.
constexpr BufferId scratch_buffer(int index) { return -1 - index; }

// One way to run a region. It is right for every shape in the profile, whichever shape it was priced for.
struct Candidate {
  std::string tactic;  // Its family and settings: "wgmma_gemm 128x256x64 s4". Unique among a region's candidates.
  std::string precision;
  double estimate_us = 0;
  std::vector<Launch> launches;
  std::vector<Dim> scratch_bytes;
};

}  // namespace cam::cuda
