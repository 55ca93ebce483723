// Kernels that tests write by hand. Each has the arguments `float* x`, and then `TensorMap map` if it is given one.
#pragma once

#include <optional>
#include <string>

#include "base/format.h"
#include "cuda/launch.h"

namespace cam::cuda {

// `body` may use `t`, the thread's index, and `s`, the address of its block's shared memory.
inline Launch hand_written(std::string_view body, Launch launch = {}, const std::optional<TensorMap>& map = {}) {
  launch.entry = "by_hand";
  launch.source =
      str("#include \"prelude.cuh\"\nstruct Params {{ float* x; {} }};\n"
          "CAM_KERNEL({}, 1) by_hand(CAM_PARAMS Params p) {{\n"
          "const int t = thread_index(); const u32 s = shared_address(shared_memory());\n{}\n}}\n",
          map ? "TensorMap map;" : "", launch.threads, body);
  launch.arguments = {{.kind = Argument::Kind::kPointer}};
  if (map) launch.arguments.push_back({.kind = Argument::Kind::kTensorMap, .map = *map});
  return launch;
}

}  // namespace cam::cuda
