// The process-wide registry of users' own operators, which back ends call for a Custom anchor.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "lower/backend.h"

namespace cam::lower {

// Dense, in the memory of the device that runs the program.
struct CustomTensor {
  DataType type = DataType::kF32;
  Sizes sizes;
  void* data = nullptr;
};

using CustomTensors = std::span<const CustomTensor>;

// One node's operator in one executor, so it is used by one thread at a time. Its methods fail by throwing Error.
class CustomKernel {
 public:
  virtual ~CustomKernel() = default;
  // Called before the first run, and again whenever the sizes change. It gives the bytes of workspace that run() needs.
  virtual int64_t configure(CustomTensors inputs, CustomTensors outputs) = 0;
  // On a GPU it queues its work in `stream`, with the program's CUDA context current.
  virtual void run(CustomTensors inputs, CustomTensors outputs, void* workspace, Stream stream) = 0;
};

using CustomFactory = std::function<std::unique_ptr<CustomKernel>(const ir::Custom& op, bool on_gpu)>;

// Operators are told apart by domain, name and version. A later registration replaces an earlier one.
void register_custom_op(const std::string& domain, const std::string& name, const std::string& version,
                        CustomFactory factory);
bool has_custom_op(const ir::Custom& op);
bool has_custom_op_named(const std::string& name);  // Of any domain and version.
// Throws ErrorKind::kUnsupported if it is not registered.
std::unique_ptr<CustomKernel> create_custom_kernel(const ir::Custom& op, bool on_gpu);

}  // namespace cam::lower
