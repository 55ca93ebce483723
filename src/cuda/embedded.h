// The files of src/cuda/kernels, as they were when camshaft was built. Kernel sources include them by name.
#pragma once

#include <span>
#include <string_view>

namespace cam::cuda {

struct EmbeddedFile {
  std::string_view name;  // "prelude.cuh"
  std::string_view text;  // Both are followed by a zero byte.
};

std::span<const EmbeddedFile> embedded_files();

}  // namespace cam::cuda
