// Dynamic axes with different names that the importer takes as one size, because they meet. The model may still allow
// some of them to be 1 and broadcast; these trial imports let the engine find out which.
#pragma once

#include <functional>

#include "onnx/import.h"

namespace cam::onnx {

// Calls `visit` for each way to set some of one size's axes apart, up to a limit. In the graph that it is given, those
// axes have the symbol `apart`, which is expanded wherever it meets the others in a broadcast. `imported` is the
// model's graph under these options, before or after the passes.
void for_each_parting(const Model& model, const ImportOptions& options, const ir::Graph& imported,
                      const std::function<void(const ir::Graph&, ir::SymbolId apart)>& visit);

}  // namespace cam::onnx
