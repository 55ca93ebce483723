// Calls a user's own operator.
#include "cpu/anchors.h"
#include "lower/custom_op.h"

namespace cam::cpu {
namespace {

struct CustomState {
  std::unique_ptr<lower::CustomKernel> kernel;
  std::vector<lower::CustomTensor> inputs, outputs;
  bool is_configured = false;
  int64_t workspace_bytes = 0;
};

// Returns whether the sizes are those that `tensors` already had.
bool describe(const Frame& frame, const std::vector<View>& views, std::vector<lower::CustomTensor>& tensors) {
  bool same = true;
  tensors.resize(views.size());
  for (size_t k = 0; k < views.size(); ++k) {
    tensors[k].type = views[k].type;
    tensors[k].data = frame.data(views[k]);
    tensors[k].sizes.resize(views[k].shape.size());
    for (size_t axis = 0; axis < views[k].shape.size(); ++axis) {
      const int64_t size = frame(views[k].shape[axis]);
      same &= std::exchange(tensors[k].sizes[axis], size) == size;
    }
  }
  return same;
}

class UsersKernel final : public Kernel {
 public:
  explicit UsersKernel(lower::Anchor anchor) : anchor_(std::move(anchor)) {}

  void run(const Frame& frame) const override {
    if (frame.is_rehearsal) return;
    if (!frame.state) {
      frame.state = std::make_shared<CustomState>(
          CustomState{lower::create_custom_kernel(anchor_.op.get<ir::Custom>(), /*on_gpu=*/false)});
    }
    auto& state = *static_cast<CustomState*>(frame.state.get());
    state.is_configured &= describe(frame, anchor_.inputs, state.inputs);
    state.is_configured &= describe(frame, anchor_.outputs, state.outputs);
    if (!state.is_configured) state.workspace_bytes = state.kernel->configure(state.inputs, state.outputs);
    state.is_configured = true;
    frame.workspace.reserve(1, state.workspace_bytes);
    state.kernel->run(state.inputs, state.outputs, frame.workspace.of_thread(0), nullptr);
  }

  std::string tactic() const override { return "custom"; }

 private:
  lower::Anchor anchor_;
};

}  // namespace

std::unique_ptr<Kernel> make_custom_kernel(const lower::Anchor& anchor) {
  const auto& op = anchor.op.get<ir::Custom>();
  if (!lower::has_custom_op(op)) lower::create_custom_kernel(op, /*on_gpu=*/false);  // It throws, naming the cure.
  return std::make_unique<UsersKernel>(anchor);
}

}  // namespace cam::cpu
