// Lowering one of ONNX Runtime's operators through the standard operator that it wraps.
#pragma once

#include "onnx/call.h"
#include "onnx/importer.h"

namespace cam::onnx {

// What `op` gives for these operands and the node's own attributes.
inline Items restate(const Call& call, std::string_view op, Items inputs, int64_t opset = 19,
                     std::string_view domain = "") {
  const size_t place = &call.node() - call.scope().graph->nodes.data();
  Call inner(call.importer(), call.scope(), place, std::move(inputs), opset);
  return find_operator(domain, op, opset)->lower(inner);
}

}  // namespace cam::onnx
