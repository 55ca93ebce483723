// Recurrent layers. Each task steps a few rows of one direction through time.
#include <algorithm>

#include "cpu/anchors.h"
#include "cpu/threads.h"

namespace cam::cpu {
namespace {

using ir::Cell;
using ir::Scalar;

void activate(const ir::Activation& f, double clip, float* x, int64_t count) {
  if (clip > 0) {
    const auto bound = static_cast<float>(clip);
    for (int64_t i = 0; i < count; ++i) x[i] = std::clamp(x[i], -bound, bound);
  }
  if (f.scalar == Scalar::kClamp) {
    for (int64_t i = 0; i < count; ++i) {
      x[i] = static_cast<float>(std::min(std::max(f.alpha * x[i] + f.beta, f.low), f.high));
    }
  } else if (f.scalar == Scalar::kSelect) {
    for (int64_t i = 0; i < count; ++i) x[i] = x[i] < 0 ? static_cast<float>(f.alpha) * x[i] : x[i];
  } else {
    map_function(f.scalar, DataType::kF32)(x, x, nullptr, nullptr, count);
  }
}

// One row's step. `sums` holds the products of its state with each gate's weights.
struct Step {
  const ir::Recurrent& op;
  const ir::Activation* activations;
  int64_t n;
  const float *x, *extra, *last_gate_panels;
  float *sums, *h, *c, *spare;

  void add_input(int64_t first_gate, int64_t gates) const {
    for (int64_t j = first_gate * n; j < (first_gate + gates) * n; ++j) sums[j] += x[j];
  }

  void rnn() const {
    add_input(0, 1);
    activate(activations[0], op.clip, sums, n);
    std::copy_n(sums, n, h);
  }

  void gru() const {
    add_input(0, 2);
    activate(activations[0], op.clip, sums, 2 * n);
    const float* reset = sums + n;
    float* fresh = sums + 2 * n;
    if (op.linear_before_reset) {
      for (int64_t j = 0; j < n; ++j) fresh[j] = reset[j] * (fresh[j] + extra[j]);
    } else {
      for (int64_t j = 0; j < n; ++j) spare[j] = reset[j] * h[j];
      multiply(spare, n, last_gate_panels, 1, n, n, {fresh, n, {Addend{extra}}});
    }
    add_input(2, 1);
    activate(activations[1], op.clip, fresh, n);
    for (int64_t j = 0; j < n; ++j) h[j] = (1 - sums[j]) * fresh[j] + sums[j] * h[j];
  }

  void lstm() const {
    add_input(0, 4);
    const auto gate = [&](int64_t k) {
      for (int64_t j = 0; j < n; ++j) sums[k * n + j] += extra[k * n + j] * c[j];
      activate(activations[0], op.clip, sums + k * n, n);
      return sums + k * n;
    };
    const float* input = gate(0);
    const float* forget = gate(2);
    activate(activations[1], op.clip, sums + 3 * n, n);
    for (int64_t j = 0; j < n; ++j) spare[j] = c[j] = forget[j] * c[j] + input[j] * sums[3 * n + j];
    const float* output = gate(1);
    activate(activations[2], 0, spare, n);
    for (int64_t j = 0; j < n; ++j) h[j] = output[j] * spare[j];
  }
};

class RecurrentKernel final : public Kernel {
 public:
  explicit RecurrentKernel(lower::Anchor anchor)
      : anchor_(std::move(anchor)),
        op_(anchor_.op.get<ir::Recurrent>()),
        directions_(std::ssize(op_.reversed)),
        gates_(op_.cell == Cell::kLstm ? 4 : (op_.cell == Cell::kGru ? 3 : 1)) {}

  void prepare(Preparation& preparation) override {
    const View& view = anchor_.inputs[1];
    const std::byte* weights = preparation.constant(view);
    if (weights == nullptr) return;
    const int64_t n = view.shape[2].value();
    packed_ = preparation.pack(view, "gates", 4 * directions_ * gates_ * packed_floats(n, n), [&](void* to) {
      for (int64_t d = 0; d < directions_; ++d) {
        pack_gates(static_cast<float*>(to) + d * gates_ * packed_floats(n, n), weights, d, n);
      }
    });
    preparation.replaced.push_back(view.buffer);
  }

  void run(const Frame& frame) const override {
    const ir::Shape& y = anchor_.outputs[0].shape;
    const int64_t batch = frame(y[1]);
    const int64_t n = frame(y[3]);
    if (batch * n == 0) return;
    const int threads = frame.threads_for(static_cast<double>(frame(y[0]) * batch * directions_ * n * n));
    const int64_t rows = std::min(kMicroRows, ceil_div(batch * directions_, threads));
    const int64_t blocks = ceil_div(batch, rows);
    if (!frame.begin(threads, 4 * (gates_ * (packed_ ? 0 : packed_floats(n, n)) + (rows * gates_ + 1) * n))) return;
    for_each_task(threads, directions_ * blocks, [&](int64_t task, int thread) {
      const int64_t top = task % blocks * rows;
      run_rows(frame, task / blocks, top, std::min(rows, batch - top), frame.workspace.of_thread<float>(thread));
    });
  }

  std::string tactic() const override { return "recurrent"; }

 private:
  void pack_gates(float* to, const std::byte* weights, int64_t direction, int64_t n) const {
    const Matrix all{weights, DataType::kF32, 1, n};
    for (int64_t gate = 0; gate < gates_; ++gate) {
      pack_panels(to + gate * packed_floats(n, n), all.from(0, (direction * gates_ + gate) * n), n, n);
    }
  }

  // The states live in the outputs from the start.
  float* start_state(const Frame& frame, int which, int64_t offset, int64_t count) const {
    float* state = frame.data<float>(anchor_.outputs[1 + which]) + offset;
    std::copy_n(frame.data<float>(anchor_.inputs[4 + which]) + offset, count, state);
    return state;
  }

  void run_rows(const Frame& frame, int64_t direction, int64_t top, int64_t rows, float* scratch) const {
    const ir::Shape& shape = anchor_.outputs[0].shape;
    const int64_t steps = frame(shape[0]);
    const int64_t batch = frame(shape[1]);
    const int64_t n = frame(shape[3]);
    const int64_t gate_floats = packed_floats(n, n);
    const float* panels = scratch;
    if (packed_) {
      panels = static_cast<const float*>(packed_.get()) + direction * gates_ * gate_floats;
    } else {
      pack_gates(std::exchange(scratch, scratch + gates_ * gate_floats), frame.data(anchor_.inputs[1]), direction, n);
    }
    float* h = start_state(frame, 0, (direction * batch + top) * n, rows * n);
    float* c = op_.cell == Cell::kLstm ? start_state(frame, 1, (direction * batch + top) * n, rows * n) : h;
    const float* extra =
        op_.cell == Cell::kRnn ? nullptr : frame.data<float>(anchor_.inputs[2]) + direction * (gates_ == 4 ? 3 : 1) * n;
    const ir::Activation* activations = &op_.activations[direction * op_.activations.size() / directions_];
    const int64_t early_gates = op_.cell == Cell::kGru && !op_.linear_before_reset ? 2 : gates_;

    for (int64_t i = 0; i < steps; ++i) {
      for (int64_t gate = 0; gate < early_gates; ++gate) {
        multiply(h, n, panels + gate * gate_floats, rows, n, n, {scratch + (1 + gate) * n, gates_ * n});
      }
      const int64_t time = op_.reversed[direction] != 0 ? steps - 1 - i : i;
      for (int64_t r = 0; r < rows; ++r) {
        const int64_t place = (time * batch + top + r) * directions_ + direction;
        float* y = frame.data<float>(anchor_.outputs[0]) + place * n;
        if (time >= frame.data<int32_t>(anchor_.inputs[3])[top + r]) {
          std::fill_n(y, n, 0.0F);
          continue;
        }
        const float* x = frame.data<float>(anchor_.inputs[0]) + place * gates_ * n;
        const Step step{op_,
                        activations,
                        n,
                        x,
                        extra,
                        panels + (gates_ - 1) * gate_floats,
                        scratch + (1 + r * gates_) * n,
                        h + r * n,
                        c + r * n,
                        scratch};
        switch (op_.cell) {
          case Cell::kRnn: step.rnn(); break;
          case Cell::kGru: step.gru(); break;
          case Cell::kLstm: step.lstm(); break;
        }
        std::copy_n(step.h, n, y);
      }
    }
  }

  lower::Anchor anchor_;
  const ir::Recurrent& op_;
  int64_t directions_, gates_;
  std::shared_ptr<void> packed_;
};

}  // namespace

std::unique_ptr<Kernel> make_recurrent_kernel(const lower::Anchor& anchor) {
  return std::make_unique<RecurrentKernel>(anchor);
}

}  // namespace cam::cpu
