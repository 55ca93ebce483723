// Recurrent layers: a block for each direction of each row.
#include <algorithm>
#include <bit>

#include "cuda/codegen/loop_nest.h"
#include "cuda/tactics/generated.h"

namespace cam::cuda {
namespace {

using lower::Anchor;

constexpr int kMostStateBytes = 48 << 10;

std::string activation_text(const ir::Activation& f) {
  const auto real = [](double value) { return real_literal(DataType::kF32, value); };
  if (f.scalar == ir::Scalar::kSelect) return str("x < 0 ? {} * x : x", real(f.alpha));
  if (f.scalar == ir::Scalar::kClamp) {
    return str("scalar::clamp({} * x + {}, {}, {})", real(f.alpha), real(f.beta), real(f.low), real(f.high));
  }
  return scalar_text(f.scalar, DataType::kF32, {DataType::kF32}, {"x"}, false);
}

void define_activations(KernelSource& source, const ir::Recurrent& op) {
  const size_t each = op.activations.size() / op.reversed.size();
  source.line("CAM_DEVICE float activate(int direction, int which, float x) {{");
  for (size_t k = 0; k < op.activations.size(); ++k) {
    source.line("if (direction == {} && which == {}) return {};", k / each, k % each,
                activation_text(op.activations[k]));
  }
  source.line("return x;");
  source.line("}}");
}

int gate_count(const ir::Recurrent& op) { return op.cell == ir::Cell::kLstm ? 4 : op.cell == ir::Cell::kGru ? 3 : 1; }

void add_operands(KernelSource& source, const Anchor& anchor) {
  constexpr const char* kInputs[] = {"x", "weights", "extra", "lengths", "first_h", "first_c"};
  constexpr const char* kOutputs[] = {"y", "last_h", "last_c"};
  // Only an LSTM has, and uses, the last of each.
  for (size_t k = 0; k < std::size(kInputs); ++k)
    source.add_pointer(kInputs[k], anchor.inputs[std::min(k, anchor.inputs.size() - 1)]);
  for (size_t k = 0; k < std::size(kOutputs); ++k)
    source.add_pointer(kOutputs[k], anchor.outputs[std::min(k, anchor.outputs.size() - 1)]);
}

void describe(const Problem& problem, Candidate& candidate) {
  const Anchor& anchor = *problem.region.anchor;
  const auto& op = anchor.op.get<ir::Recurrent>();
  const Shape& shape = anchor.outputs[0].shape;
  const Dim& hidden = shape[3];
  const int gates = gate_count(op);
  const int width = common_width(4, {hidden, anchor.inputs[1].offset});
  const int64_t typical = std::max<int64_t>(hidden.typical(), 1);
  const auto lanes = static_cast<int>(std::bit_floor<uint64_t>(std::clamp<int64_t>(typical / width / 2, 1, 8)));
  const auto threads =
      static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(gates * typical * lanes, 32, 1024)));
  const Dim state_floats = hidden * (gates + 3);
  const bool is_state_shared = hidden.is_constant() && state_floats.value() * 4 <= kMostStateBytes;
  const int64_t state_bytes = is_state_shared ? state_floats.value() * 4 : 0;
  const int64_t held_rows =
      is_state_shared
          ? std::min(gates * hidden.value(), (problem.target.shared_bytes_per_block - state_bytes) / (4 * typical))
          : 0;
  int64_t reversed = 0;
  for (size_t direction = 0; direction < op.reversed.size(); ++direction)
    reversed |= op.reversed[direction] << direction;

  KernelSource source;
  add_operands(source, anchor);
  source.constants({{"kThreads", threads},
                    {"kLanes", lanes},
                    {"kWidth", width},
                    {"kGates", gates},
                    {"kHeldRows", held_rows},
                    {"kDirections", std::ssize(op.reversed)},
                    {"kReversed", reversed}});
  source.flag("kLinearBeforeReset", op.linear_before_reset);
  source.flag("kConstantWeights", problem.buffers[anchor.inputs[1].buffer].is_constant());
  source.line("constexpr float kClip = {};",
              real_literal(DataType::kF32, std::min(op.clip, largest_finite(DataType::kF32))));
  define_size(source, "steps", shape[0]);
  define_size(source, "batch", shape[1]);
  define_size(source, "hidden", hidden);
  source.line("CAM_DEVICE float* state_of(const Params& p) {{");
  if (is_state_shared) {
    source.line("return reinterpret_cast<float*>(shared_memory()) + {};", held_rows * typical);
  } else {
    const std::string states = source.pointer(scratch_buffer(0), DataType::kF32);
    source.line("return {} + i64{{block_x()}} * {};", states, source.index(state_floats));
    candidate.scratch_bytes = {shape[1] * shape[2] * state_floats * 4};
  }
  source.line("}}");
  define_activations(source, op);
  source.include("recurrent.cuh");

  Launch launch = source.finish("recurrent");
  launch.grid[0] = shape[1] * shape[2];
  launch.threads = threads;
  launch.shared_bytes = static_cast<int>(held_rows * typical * 4 + state_bytes);
  candidate.launches = {std::move(launch)};
}

}  // namespace

Offers offer_recurrent(const Problem& problem) {
  const Anchor& anchor = *problem.region.anchor;
  const auto* op = anchor.op.get_if<ir::Recurrent>();
  if (op == nullptr) return {};
  const Sizes sizes = ir::evaluate(anchor.outputs[0].shape, problem.symbols);
  const auto steps = static_cast<double>(sizes[0]);
  const Workload work{.blocks = static_cast<double>(sizes[1] * sizes[2]),
                      .threads = 1024,
                      .registers = 64,
                      .instructions = steps * static_cast<double>(gate_count(*op) * sizes[3] * sizes[3]) / 256,
                      .round_trips = 2 + 3 * steps};
  return {{"recurrent", launch_us(problem.target, work),
           [&problem](Candidate& candidate) { describe(problem, candidate); }}};
}

}  // namespace cam::cuda
