// oneDNN's convolutions. The library is opened on first use, so a machine without it runs everything all the same.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/tensor.h"
#include "cpu/threads.h"
#include "ir/scalar.h"

namespace cam::cpu::onednn {

// Empty if it can be used; else why not.
const std::string& why_unavailable();
// The runtime that it was built for. Null if it cannot be used.
const OpenMp* openmp();

// In oneDNN's terms: tensors are [N, C, spatial...], and weights are [groups (if several), O, I, window...].
// All of them are dense FP32, with channels last in memory.
struct Problem {
  Sizes source, weights, destination;
  Sizes strides, dilations, before, after;
  bool transposed = false;
  bool has_bias = false, has_residual = false;
  std::optional<ir::Scalar> activation;
  float low = 0, high = 0;  // For kClamp.
};

bool has_activation(ir::Scalar scalar);

struct Arguments {
  const void *source, *weights, *bias, *residual;
  void *destination, *scratch;
};

// The way that a convolution wants its weights.
struct Layout;

// Generated code for one Problem. One thread at a time runs it, with the team size that it was created under.
class Convolution {
 public:
  // Null if oneDNN has only its slow reference code for it. With no `layout`, oneDNN chooses one.
  static std::unique_ptr<Convolution> create(const Problem& problem, const std::shared_ptr<const Layout>& layout);
  virtual ~Convolution() = default;

  virtual std::string name() const = 0;
  virtual std::shared_ptr<const Layout> layout() const = 0;
  virtual int64_t weight_bytes() const = 0;
  virtual int64_t scratch_bytes() const = 0;
  // `strides` goes with Problem::weights.
  virtual void pack(void* to, const void* from, const Sizes& strides) = 0;
  virtual void run(const Arguments& arguments) = 0;
};

}  // namespace cam::cpu::onednn
