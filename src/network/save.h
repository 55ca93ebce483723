// Any model as an ONNX file that stands by itself, with one version of each domain and the types of its outputs.
#pragma once

#include <string>

#include "base/file_identity.h"
#include "onnx/import.h"

namespace cam::network {

std::string serialise(const onnx::ModelHandle& model, const onnx::CustomResolver& resolve_custom);
// Weights that the file cannot hold go into `path` + ".data". Neither may be one of `sources`.
void save(const onnx::ModelHandle& model, const onnx::CustomResolver& resolve_custom, const std::string& path,
          std::span<const UsedFile> sources);

}  // namespace cam::network
