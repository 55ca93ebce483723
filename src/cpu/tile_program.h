// A region without an anchor, as instructions that each work on one tile of it.
//
// A tile spans two of the region's axes, its rows and its columns, and is small enough to stay in cache. Each value
// has a register, which holds only as many elements as the value has: one, one a row, one a column, or all.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "cpu/kernel.h"
#include "cpu/lanes.h"

namespace cam::cpu {

constexpr int64_t kTileElements = 1024;
constexpr int64_t kLongestReducedRow = 4096;

// The set of a tile's axes along which a value varies.
using Level = int;
constexpr Level kUniform = 0, kByRow = 1, kByColumn = 2, kByElement = 3;

using Register = int;
constexpr Register kNoRegister = -1;

struct Instruction {
  enum class Kind : uint8_t {
    kFill,       // With `bits`.
    kIndex,      // base + row * row_stride + column * column_stride, which is also where loads and stores go.
    kLoad,       // (further offset, guard), either of which may be absent.
    kStore,      // (further offset, value)
    kBroadcast,  // (value)
    kMap,        // (operands...)
    kFold,       // (value), into `out`.
    kCheck,      // (bool): reports fault number `bits` if any is false.
  };

  Kind kind = Kind::kMap;
  Level level = kUniform;
  int width = 0;  // Bytes in an element.
  Register out = kNoRegister;
  std::array<Register, 3> in = {kNoRegister, kNoRegister, kNoRegister};
  std::array<Level, 3> in_levels = {};
  MapFunction map = nullptr;
  FoldFunction fold = nullptr;
  uint64_t bits = 0;
  BufferId buffer = 0;
  Dim base, row_stride, column_stride;
  bool repeats = false;  // An earlier pass has computed it, which is enough if the inner axes fit in one tile.
};

// One or more neighbouring axes of the region that every offset treats as one.
struct TileLoop {
  int variable = 0;
  Dim extent;
  Level role = kUniform;  // kByRow or kByColumn if the tile spans it.
};

// A reduction's result is known only after a whole pass over the inner axes.
struct TilePass {
  std::vector<Instruction> once, for_each_inner_tile;
};

enum class TileShape : uint8_t { kFlat, kSquare, kReducesAlongRows, kReducesAcrossRows };

struct TileProgram {
  TileShape shape = TileShape::kFlat;
  std::vector<TileLoop> outer, inner;
  int variable_count = 0;
  std::vector<Instruction> prologue;  // The same for every tile.
  std::vector<TilePass> passes;
  std::vector<int64_t> register_offsets;
  int64_t register_bytes = 0;
  int64_t instruction_count = 0;
};

// Fills in shape, outer, inner and variable_count.
void choose_loops(const Region& region, TileProgram& program);
TileProgram compile_tiles(const Region& region);
std::unique_ptr<Kernel> make_tile_kernel(const Region& region);

}  // namespace cam::cpu
