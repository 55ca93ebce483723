// The inputs that trtexec feeds, and what it does with the outputs.
#pragma once

#include <string>
#include <vector>

#include "camshaft/camshaft.hpp"
#include "flags.h"

namespace camshaft::trtexec {

struct HostTensor {
  std::string name;
  DataType dtype = CAMSHAFT_FLOAT32;
  Shape shape;
  std::string bytes;
  bool is_shape = false;
};

// Shapes from --shapes, --batch or the profile; values from --loadInputs or a fixed seed.
std::vector<HostTensor> make_inputs(const Flags& flags, const Engine& engine, int profile);
// Leaves the context set to the inputs, which must outlive its use.
std::vector<HostTensor> run_once(const Engine& engine, Context& context, const std::vector<HostTensor>& inputs);

// --dumpOutput, --exportOutput and --dumpRawBindingsToFile.
void report_tensors(const Flags& flags, const std::vector<HostTensor>& inputs, const std::vector<HostTensor>& outputs);
// Throws if an output is further from --loadRefOutputs than the threshold allows.
void check_accuracy(const Flags& flags, const std::vector<HostTensor>& outputs);

}  // namespace camshaft::trtexec
