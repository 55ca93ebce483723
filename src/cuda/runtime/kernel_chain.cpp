#include "cuda/runtime/kernel_chain.h"

namespace cam::cuda {

KernelChain::KernelChain(cu::Context context, bool dependent)
    : context_(context), dependent_(dependent && driver().cuGraphAddDependencies_v2 != nullptr) {
  cu::Graph graph = nullptr;
  check(driver().cuGraphCreate(&graph, 0), "create a graph");
  graph_ = owned(graph, context, driver().cuGraphDestroy);
}

cu::GraphNode KernelChain::add(const BoundLaunch& launch) {
  if (launch.is_empty()) return nullptr;
  const cu::Driver& cuda = driver();
  const bool overlaps = dependent_ && last_is_kernel_;
  const bool follows = last_ != nullptr && !overlaps;
  void* arguments = nullptr;
  const cu::KernelNode kernel = launch.node(arguments);
  cu::GraphNode node = nullptr;
  check(cuda.cuGraphAddKernelNode_v2(&node, graph_.get(), follows ? &last_ : nullptr, follows ? 1 : 0, &kernel),
        "add a kernel to a graph");
  if (launch.description().cluster_blocks() > 1) {
    const cu::LaunchAttributeValue size = launch.cluster_size();
    check(cuda.cuGraphKernelNodeSetAttribute(node, cu::LaunchAttributeId::kClusterSize, &size), "set a cluster's size");
  }
  if (overlaps) {
    const cu::GraphEdge edge{.from_port = cu::kPortProgrammatic, .type = cu::kEdgeProgrammatic};
    check(cuda.cuGraphAddDependencies_v2(graph_.get(), &last_, &node, &edge, 1), "add an edge to a graph");
  }
  last_is_kernel_ = true;
  return last_ = node;
}

void KernelChain::add_event(cu::Event event) {
  const bool follows = last_ != nullptr;
  cu::GraphNode node = nullptr;
  check(driver().cuGraphAddEventRecordNode(&node, graph_.get(), follows ? &last_ : nullptr, follows ? 1 : 0, event),
        "add an event to a graph");
  last_is_kernel_ = false;
  last_ = node;
}

void KernelChain::instantiate(cu::Stream stream) {
  cu::GraphExec executable = nullptr;
  check(driver().cuGraphInstantiateWithFlags(&executable, graph_.get(), 0), "instantiate a graph");
  executable_ = owned(executable, context_, driver().cuGraphExecDestroy);
  check(driver().cuGraphUpload(executable, stream), "upload a graph");
}

void KernelChain::update(cu::GraphNode node, const BoundLaunch& launch) {
  void* arguments = nullptr;
  const cu::KernelNode kernel = launch.node(arguments);
  check(driver().cuGraphExecKernelNodeSetParams_v2(executable_.get(), node, &kernel), "update a graph");
}

void KernelChain::launch(cu::Stream stream) const {
  check(driver().cuGraphLaunch(executable_.get(), stream), "launch a graph");
}

}  // namespace cam::cuda
