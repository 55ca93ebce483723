// Changes the columns of a product's result by changing its weights, and the constants of the pointwise work after it.
#pragma once

#include <functional>

#include "passes/rewrite.h"

namespace cam::passes {

// Pads or reorders one axis of a weight or a constant.
using ColumnChange = std::function<ir::Value(ir::Value x, int axis)>;

// x with `change` made to its last axis. Nothing unless x is a few pointwise steps after products that `is_source`
// accepts, whose second operand has a row for each column, and nothing else reads those steps.
ir::Value change_columns(Rewriter& r, ir::Value x, bool (*is_source)(const ir::Node&), const ColumnChange& change);

}  // namespace cam::passes
