// Any bytes must import to a well-formed graph, or be refused with an Error that is not internal.
#include <cstdint>
#include <string>

#include "onnx/import.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {  // NOLINT(readability-identifier-naming)
  using namespace cam;
  ir::Graph graph;
  try {
    const onnx::ModelHandle model = onnx::parse_model(owned_bytes({reinterpret_cast<const char*>(data), size}));
    onnx::describe(*model);
    graph = onnx::import_model(*model, {.max_batch = size % 4 == 0 ? 4 : 0});
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) throw;
    return 0;
  }
  ir::validate(graph);
  return 0;
}
