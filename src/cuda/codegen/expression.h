// Turns a region's expressions into straight-line C++ for a few consecutive points. It is the body of the generated
// kernels, and the epilogue of the hand-written ones:
//
//   source.line("CAM_DEVICE void epilogue(const Params& p, int m, int n, const float (&sums)[8]) {{");
//   Emitter emitter(source, region, {.axes = {source.variable("m", M), 8 * source.variable("(n / 8)", N / 8)},
//                                    .axis = 1, .width = 8});
//   emitter.define_anchor(lanes_of("sums", 8));
//   emitter.store_all();
//   source.line("}}");
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "cuda/codegen/kernel_source.h"
#include "lower/flow.h"

namespace cam::cuda {

using lower::ExprId;

// A C++ expression for each point, of type value_type_name().
using Lanes = std::vector<std::string>;

Lanes lanes_of(std::string_view array, int width);  // array[0], array[1], ...

// Of type value_type_name(type).
std::string real_literal(DataType type, double value);
std::string integer_literal(DataType type, int64_t value);

// `approximate` allows errors that rounding the result to 16 bits hides.
std::string scalar_text(ir::Scalar scalar, DataType type, const std::vector<DataType>& operand_types,
                        const std::vector<std::string>& operands, bool approximate);

struct Points {
  // The first point: a Dim of the source's variables for each of the region's axes. Accesses become vectors only
  // where alignment shows in the Dims, so write 8 * i rather than a variable that happens to be a multiple of 8.
  std::vector<Dim> axes;
  int axis = 0;       // The others follow it along this axis.
  int width = 1;      // A power of two.
  std::string valid;  // If not empty, a C++ condition without which memory is not touched. It covers all the points.
  // Whether bad indices are reported only by store_all(), so that the compiler can merge and move the loads before.
  bool defers_faults = false;
};

// Each value is emitted when it is first needed and then reused, so one Emitter serves one C++ scope.
class Emitter {
 public:
  Emitter(KernelSource& source, const lower::Region& region, Points points);

  // Supplies a value in place of computing or loading it. A Packed<T, N> indexes as an array of values.
  void define(ExprId id, Lanes lanes);
  void define_anchor(const Lanes& lanes);

  const Lanes& value(ExprId id);
  // Declares a Packed<type, width> of these values, and returns its name.
  std::string pack(DataType type, const Lanes& lanes);
  std::string pack(const lower::Store& store) { return pack(store, 0, points_.width); }
  void store(const lower::Store& store);
  // Evaluates everything first, since the compiler cannot move a load above a store.
  void store_all();

  // How many consecutive points one aligned access at this offset of the region's can cover: 1 to `width`, or 0 if
  // they all have the same offset.
  int run_length(const Dim& offset);

 private:
  std::string pack(const lower::Store& store, int first, int count);
  Lanes compute(ExprId id);
  Lanes load(const lower::Expr& expr);
  Lanes apply(ExprId id);
  Lanes watch(const lower::Expr& expr);
  Lanes bind_index(const lower::Expr& expr);
  bool compare_indices(const lower::Expr& expr, Lanes& lanes);
  // The region's `dim` at point number `lane`, which is a constant or lane_.
  Dim located(const Dim& dim, const Dim& lane);
  bool has_scattered_variable(const Dim& dim);
  std::string condition(ExprId guard, int lane);
  std::string temporary(std::string_view type, const std::string& text);

  KernelSource& source_;
  const lower::Region& region_;
  Points points_;
  Dim lane_;
  std::vector<bool> approximate_;
  std::vector<Lanes> values_;
  std::map<int, std::vector<Dim>> bound_variables_;
  std::map<std::string, std::string> temporaries_;
  std::vector<std::string> deferred_faults_;
};

// The expressions that `id` needs: its arguments, its guard, and those that bind its offset's variables.
std::vector<ExprId> operands_of(const lower::Region& region, ExprId id);

// For each expression: whether it depends on one of the axes from `first` up to but not including `last`. A
// reduction's result does not depend on the inner axes; an anchor's depends on all.
std::vector<bool> varies_along(const lower::Region& region, int first, int last);

// The loads that a kernel may do before it waits for its dependencies.
std::vector<ExprId> constant_loads(const lower::Region& region, const std::vector<lower::Buffer>& buffers);

}  // namespace cam::cuda
