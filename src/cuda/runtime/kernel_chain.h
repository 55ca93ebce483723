// A CUDA graph whose nodes run one after another. It is built node by node rather than by capturing a stream, since a
// capture would make other threads' device-wide waits fail. It needs the GPU's context to be current.
#pragma once

#include <memory>

#include "cuda/runtime/bound_launch.h"

namespace cam::cuda {

class KernelChain {
 public:
  // If `dependent`, a kernel that follows a kernel may start while that one runs.
  KernelChain(cu::Context context, bool dependent);

  // Gives null for an empty launch, which it leaves out.
  cu::GraphNode add(const BoundLaunch& launch);
  void add_event(cu::Event event);
  // Ends the building, and uploads the graph in `stream`.
  void instantiate(cu::Stream stream);

  // For later launches of the graph.
  void update(cu::GraphNode node, const BoundLaunch& launch);
  void launch(cu::Stream stream) const;

 private:
  cu::Context context_;
  bool dependent_;
  std::shared_ptr<cu::OpaqueGraph> graph_;  // An update names its nodes.
  std::shared_ptr<cu::OpaqueGraphExec> executable_;
  cu::GraphNode last_ = nullptr;
  bool last_is_kernel_ = false;
};

}  // namespace cam::cuda
