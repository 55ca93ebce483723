// Attention as two products around a softmax, a block of queries at a time, so that the scores stay in cache.
#include <algorithm>

#include "cpu/anchors.h"
#include "cpu/elements.h"
#include "cpu/rows.h"
#include "cpu/threads.h"

namespace cam::cpu {
namespace {

constexpr int64_t kQueryBlock = 4 * kMicroRows;

struct AttentionSizes {
  int64_t batch, heads, key_heads, queries, keys, depth, width;
};

// One head of a view, with broadcast axes given stride 0.
Matrix head_of(const Frame& frame, const View& view, int64_t batch, int64_t head) {
  const auto stride = [&](size_t axis) {
    return view.shape.empty() || view.shape[axis].is(1) ? 0 : frame(view.strides[axis]);
  };
  return {frame.data(view) + (batch * stride(0) + head * stride(1)) * byte_size(view.type), view.type, stride(2),
          stride(3)};
}

class AttentionKernel final : public Kernel {
 public:
  explicit AttentionKernel(lower::Anchor anchor) : anchor_(std::move(anchor)), op_(anchor_.op.get<ir::Attention>()) {}

  void run(const Frame& frame) const override {
    const ir::Shape& q = anchor_.inputs[0].shape;
    const ir::Shape& v = anchor_.inputs[2].shape;
    const AttentionSizes s{frame(q[0]), frame(q[1]), frame(v[1]), frame(q[2]), frame(v[2]), frame(q[3]), frame(v[3])};
    const int64_t heads = s.batch * s.heads;
    if (heads * s.queries * s.width == 0) return;
    const int threads = frame.threads_for(static_cast<double>(heads * s.keys) *
                                          static_cast<double>((s.queries + 8) * (s.depth + s.width)) / 8);
    // Each task packs its head's keys and values, so a head is split only when the threads need it.
    const int64_t parts = heads >= threads ? 1 : ceil_div(threads, heads);
    const int64_t span = round_up(ceil_div(s.queries, parts), kMicroRows);
    const int64_t floats = packed_floats(s.depth, s.keys) + packed_floats(s.keys, s.width) +
                           kQueryBlock * (s.depth + s.keys + s.width) + s.keys;
    if (!frame.begin(threads, 4 * floats)) return;
    for_each_task(threads, heads * parts, [&](int64_t task, int thread) {
      const int64_t begin = task % parts * span;
      run_head(frame, s, task / parts, begin, std::min(begin + span, s.queries),
               frame.workspace.of_thread<float>(thread));
    });
  }

  std::string tactic() const override { return "blocked_attention"; }

 private:
  void run_head(const Frame& frame, const AttentionSizes& s, int64_t index, int64_t begin, int64_t end,
                float* keys) const {
    const int64_t batch = index / s.heads;
    const int64_t head = index % s.heads;
    const int64_t key_head = head / (s.heads / s.key_heads);
    float* values = keys + packed_floats(s.depth, s.keys);
    float* queries = values + packed_floats(s.keys, s.width);
    float* scores = queries + kQueryBlock * s.depth;
    float* sums = scores + kQueryBlock * s.keys;
    float* bias_row = sums + kQueryBlock * s.width;

    Matrix k = head_of(frame, anchor_.inputs[1], batch, key_head);
    std::swap(k.row_stride, k.column_stride);
    pack_panels(keys, k, s.depth, s.keys);
    pack_panels(values, head_of(frame, anchor_.inputs[2], batch, key_head), s.keys, s.width);
    const Matrix q = head_of(frame, anchor_.inputs[0], batch, head);
    const Matrix out = head_of(frame, anchor_.outputs[0], batch, head);
    const bool has_bias = anchor_.inputs.size() > 3;
    const Matrix bias = has_bias ? head_of(frame, anchor_.inputs[3], batch, head) : Matrix{};
    const auto seen_by = [&](int64_t query) {
      return op_.causal ? std::clamp<int64_t>(query + 1 + s.keys - s.queries, 0, s.keys) : s.keys;
    };

    for (int64_t top = begin; top < end; top += kQueryBlock) {
      const int64_t rows = std::min(kQueryBlock, end - top);
      for (int64_t r = 0; r < rows; ++r) read_floats(queries + r * s.depth, q.at(top + r, 0), q.type, 1, s.depth);
      multiply(queries, s.depth, keys, rows, s.depth, seen_by(top + rows - 1), {scores, s.keys});
      for (int64_t r = 0; r < rows; ++r) {
        if (has_bias && (bias.row_stride != 0 || top + r == begin)) read_bias(bias_row, bias.from(top + r, 0), s.keys);
        float* row = scores + r * s.keys;
        softmax_row(row, static_cast<float>(op_.scale), has_bias ? bias_row : nullptr, seen_by(top + r));
        std::fill(row + seen_by(top + r), row + s.keys, 0.0F);
      }
      multiply(scores, s.keys, values, rows, s.keys, s.width, {sums, s.width});
      for (int64_t r = 0; r < rows; ++r) {
        write_lanes(const_cast<std::byte*>(out.at(top + r, 0)), out.type, sums + r * s.width, DataType::kF32, s.width);
      }
    }
  }

  static void read_bias(float* to, const Matrix& bias, int64_t count) {
    if (bias.type != DataType::kF64) return read_floats(to, bias.data, bias.type, bias.column_stride, count);
    for (int64_t i = 0; i < count; ++i) to[i] = static_cast<float>(*reinterpret_cast<const double*>(bias.at(0, i)));
  }

  lower::Anchor anchor_;
  ir::Attention op_;
};

// FP64 is rare enough for plain loops.
class DoubleAttentionKernel final : public Kernel {
 public:
  explicit DoubleAttentionKernel(lower::Anchor anchor)
      : anchor_(std::move(anchor)), op_(anchor_.op.get<ir::Attention>()) {}

  void run(const Frame& frame) const override {
    const ir::Shape& q = anchor_.inputs[0].shape;
    const ir::Shape& v = anchor_.inputs[2].shape;
    const AttentionSizes s{frame(q[0]), frame(q[1]), frame(v[1]), frame(q[2]), frame(v[2]), frame(q[3]), frame(v[3])};
    if (!frame.begin(frame.threads, 8 * s.keys)) return;
    for_each_task(frame.threads, s.batch * s.heads * s.queries, [&](int64_t task, int thread) {
      run_query(frame, s, task / s.queries, task % s.queries, frame.workspace.of_thread<double>(thread));
    });
  }

  std::string tactic() const override { return "plain_attention"; }

 private:
  static double element(const Matrix& matrix, int64_t row, int64_t column) {
    if (matrix.type == DataType::kF64) return *reinterpret_cast<const double*>(matrix.at(row, column));
    float value = 0;
    read_floats(&value, matrix.at(row, column), matrix.type, 1, 1);
    return value;
  }

  void run_query(const Frame& frame, const AttentionSizes& s, int64_t index, int64_t query, double* scores) const {
    const auto operand = [&](const View& view, int64_t heads) {
      return head_of(frame, view, index / s.heads, index % s.heads / (s.heads / heads));
    };
    const Matrix q = operand(anchor_.inputs[0], s.heads);
    const Matrix k = operand(anchor_.inputs[1], s.key_heads);
    const Matrix v = operand(anchor_.inputs[2], s.key_heads);
    const Matrix out = operand(anchor_.outputs[0], s.heads);
    const int64_t keys = op_.causal ? std::min(query + 1 + s.keys - s.queries, s.keys) : s.keys;
    double most = std::numeric_limits<double>::lowest();
    for (int64_t t = 0; t < keys; ++t) {
      double sum = 0;
      for (int64_t d = 0; d < s.depth; ++d) sum += element(q, query, d) * element(k, t, d);
      scores[t] = op_.scale * sum;
      if (anchor_.inputs.size() > 3) scores[t] += element(operand(anchor_.inputs[3], s.heads), query, t);
      most = std::max(most, scores[t]);
    }
    double total = 0;
    for (int64_t t = 0; t < keys; ++t) total += scores[t] = std::exp(scores[t] - most);
    for (int64_t e = 0; e < s.width; ++e) {
      double sum = 0;
      for (int64_t t = 0; t < keys && total != 0; ++t) sum += scores[t] / total * element(v, t, e);
      write_lanes(const_cast<std::byte*>(out.at(query, e)), out.type, &sum, DataType::kF64, 1);
    }
  }

  lower::Anchor anchor_;
  ir::Attention op_;
};

}  // namespace

std::unique_ptr<Kernel> make_attention_kernel(const lower::Anchor& anchor) {
  if (anchor.inputs[0].type == DataType::kF64) return std::make_unique<DoubleAttentionKernel>(anchor);
  return std::make_unique<AttentionKernel>(anchor);
}

}  // namespace cam::cpu
