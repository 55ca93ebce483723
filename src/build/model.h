// An ONNX model, and its graph with the inputs and outputs that the options ask for.
#pragma once

#include <string>
#include <vector>

#include "base/file.h"
#include "base/file_identity.h"
#include "build/options.h"
#include "onnx/import.h"
#include "plan/plan.h"

namespace cam::build {

struct Model {
  onnx::ModelHandle parsed;
  std::vector<UsedFile> earlier_files;  // For a network's: those that the network was read from.
};

Model open_model(const std::string& path);
// `place` is as for onnx::parse_model.
Model model_from_bytes(Bytes bytes, const std::string& place);

// With the options' edits, and the inputs and outputs that are not floats in their new types.
// `stretches` gets the sets of input axes that may be 1, to be broadcast, although they share a size with other axes.
ir::Graph import_graph(const Model& model, const Options& options, std::vector<plan::Stretch>* stretches = nullptr);

// The options of the passes for that graph, but for what is measured from samples.
passes::Options pass_options(const ir::Graph& graph, const Options& options);

// Applies "io-name". It comes last, since every other option uses the model's names.
void rename_interface(ir::Graph& graph, const Options& options);

// Each thing that would stop a build.
onnx::Obstacles find_obstacles(const Model& model, const Options& options);

}  // namespace cam::build
