// What a schedule needs to know about a region's loops, and the pieces of source that all schedules share.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "cuda/codegen/expression.h"

namespace cam::cuda {

// A load or a store.
struct Access {
  ExprId load = lower::kNoExpr;
  BufferId buffer = 0;
  DataType type = DataType::kF32;
  Dim offset;
  Sizes steps;       // About how many elements it moves for a step along each axis; 0 if it does not.
  double bytes = 0;  // That it touches, counting each once.

  bool is_store() const { return load == lower::kNoExpr; }
};

// Stores come first.
std::vector<Access> accesses_of(const lower::Region& region, const ir::Bindings& symbols);

// The same work with the outer axes, and the inner ones, each in the order of memory, and with neighbours merged
// wherever every offset allows. At least one outer axis remains, and an inner one if there was any.
lower::Region coalesced(const lower::Region& region, const ir::Bindings& symbols);

// The same work over other axes, with the outer points and the inner ones each in the same row-major order.
lower::Region reshaped(const lower::Region& region, const Shape& outer, const Shape& inner = {});
// The row-major number of a point among the first `axes` axes.
Dim flat_index(const lower::Region& region, int axes);

// Whether it is a reduction that gives where an extreme is.
bool gives_place(const lower::Expr& expr);

// Roughly what one point costs.
double instruction_count(const lower::Expr& expr);
double instruction_count(const lower::Region& region);

// The largest power of two, up to `most`, that divides all of these.
int common_width(int most, const std::vector<Dim>& multiples);
// The same for the elements of one access to a view along its last axis, which must have unit stride.
int vector_width(const lower::View& view, int most_bytes = 16);

// Declares the row-major coordinates of `flat`, which is below the product of `extents`.
std::vector<Dim> split_index(KernelSource& source, const Dim& flat, const Shape& extents);
// Where `place` is in a view, counted from its buffer's start.
Dim offset_in(const lower::View& view, const std::vector<Dim>& place);

// Defines `name(p)`, which is a constant to the compiler if the size is one.
void define_size(KernelSource& source, std::string_view name, const Dim& size);

// Defines `locate(p, flat, int&...)`, which gives the coordinates of `flat` in `extents`.
void define_locate(KernelSource& source, const Shape& extents);

// A function `name(p, column)`, which loads the constants that depend on the region's last axis alone, for `width`
// points from `column`, and so may be called before the wait. It returns a function of `parameters` and
// `const Sum* sums` that finishes those points.
struct EpilogueForm {
  std::string_view name = "make_epilogue";
  int width = 1;
  std::string_view parameters;
  std::function<std::vector<Dim>()> leading_axes;  // Declares the other coordinates, from the parameters.
  // If given, nothing is stored: the function returns this value, packed as `yielded_type`.
  ExprId yielded = lower::kNoExpr;
  DataType yielded_type = DataType::kF32;
};

void define_epilogue(KernelSource& source, const lower::Region& region, const std::vector<lower::Buffer>& buffers,
                     const EpilogueForm& form);

// The type in which an anchor's sums are held.
DataType sum_type(const lower::Region& region);

}  // namespace cam::cuda
