// The operators that users have registered through camshaft/custom_op.h.
#pragma once

#include <optional>

#include "onnx/import.h"

namespace cam::api {

// The importer's resolver.
std::optional<onnx::CustomResult> resolve_custom_op(const onnx::CustomCall& call);

}  // namespace cam::api
