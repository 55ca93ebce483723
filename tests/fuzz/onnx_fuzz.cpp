// Any bytes must import to a well-formed graph, or be refused.
#include <optional>
#include <string>

#include "fuzz.h"
#include "onnx/import.h"

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace cam;
  std::optional<ir::Graph> graph;
  test::allow_refusal([&] {
    const onnx::ModelHandle model = onnx::parse_model(owned_bytes(std::string(test::text_of(data, size))));
    onnx::describe(*model);
    graph = onnx::import_model(*model, {.max_batch = size % 4 == 0 ? 4 : 0});
  });
  if (graph) ir::validate(*graph);
  return 0;
}
