// Matrix products and convolutions as blocked products. A convolution gathers each block's windows into rows first.
#include <algorithm>
#include <optional>

#include "cpu/anchors.h"
#include "cpu/elements.h"
#include "cpu/geometry.h"
#include "cpu/threads.h"

namespace cam::cpu {
namespace {

// Both fit in a core's L2 cache on any server of the last decade.
constexpr int64_t kPanelBlockFloats = 40 << 10;
constexpr int64_t kRowBlockFloats = 64 << 10;

// `count` independent products, which are a MatMul's batches or a convolution's groups.
struct Problem {
  int64_t count = 1, rows = 0, depth = 0, columns = 0;
};

struct Blocking {
  int threads = 1;
  int64_t rows = 0, columns = 0;  // Of one task.
  int64_t step = 0;               // The columns that stay in cache while a task's rows pass over them.
};

Blocking choose_blocking(const Frame& frame, const Problem& p) {
  const int64_t depth = std::max<int64_t>(p.depth, 1);
  const double operations = static_cast<double>(p.count * round_up(p.rows, 4)) * static_cast<double>(depth * p.columns);
  const int threads = frame.threads_for(operations / 8);
  int64_t row_blocks = ceil_div(p.rows, std::clamp<int64_t>(kRowBlockFloats / depth, 96, 384));
  int64_t column_blocks = 1;
  if (threads > 1 && p.count * row_blocks < int64_t{4} * threads) {
    // Sharing out the longer side makes each thread read the least.
    const int64_t parts = ceil_div(threads, p.count);
    if (p.columns > p.rows) {
      column_blocks = parts;
    } else {
      row_blocks = round_up(row_blocks, parts);
    }
  }
  const int64_t columns = round_up(ceil_div(p.columns, column_blocks), kPanelColumns);
  const int64_t step = std::max<int64_t>(kPanelBlockFloats / depth / kPanelColumns, 1) * kPanelColumns;
  return {threads, round_up(ceil_div(p.rows, row_blocks), kMicroRows), columns, std::min(step, columns)};
}

// One of a Problem's products.
struct Operands {
  Matrix a, b;
  const float* panels = nullptr;  // b, if it is already packed.
  Output output;
};

void gather_windows(float* to, const Matrix& x, const Geometry& geometry, int64_t channels, int64_t first,
                    int64_t count, int64_t* offsets) {
  const int64_t taps = geometry.taps();
  for (int64_t pixel = first; pixel < first + count; ++pixel, to += taps * channels) {
    geometry.find_taps(pixel, offsets);
    for (int64_t tap = 0, end = 1; tap < taps; tap = end++) {
      if (offsets[tap] < 0) {
        std::fill_n(to + tap * channels, channels, 0.0F);
        continue;
      }
      while (end < taps && offsets[end] == offsets[end - 1] + channels) ++end;
      if (x.type == DataType::kF32) {
        std::copy_n(reinterpret_cast<const float*>(x.data) + offsets[tap], (end - tap) * channels, to + tap * channels);
      } else {
        read_floats(to + tap * channels, x.at(0, offsets[tap]), x.type, 1, (end - tap) * channels);
      }
    }
  }
}

class ProductKernel final : public Kernel {
 public:
  ProductKernel(const Region& region, Epilogue epilogue)
      : a_(region.anchor->inputs[0]),
        b_(region.anchor->inputs[1]),
        op_(region.anchor->op),
        conv_(op_.get_if<ir::Conv>()),
        axes_(region.axes),
        epilogue_(std::move(epilogue)) {
    if (conv_ != nullptr) {
      depth_ = b_.shape.back() * cam::element_count(conv_->window.size);
      columns_ = ir::floor_div(axes_.back(), conv_->groups);
      depth_stride_ = 1;
      column_stride_ = depth_;
      return;
    }
    const bool transposed = op_.get<ir::MatMul>().transpose_b;
    depth_ = a_.shape.back();
    columns_ = axes_.back();
    depth_stride_ = b_.strides.end()[transposed ? -1 : -2];
    column_stride_ = b_.strides.end()[transposed ? -2 : -1];
  }

  void prepare(Preparation& preparation) override {
    const std::byte* weights = preparation.constant(b_);
    if (weights == nullptr || !depth_.is_constant() || (conv_ == nullptr && b_.shape.size() > 2)) return;
    const int64_t groups = conv_ != nullptr ? conv_->groups : 1;
    const int64_t depth = depth_.value();
    const int64_t columns = columns_.value();
    const int64_t panels = ceil_div(columns, kPanelColumns);
    const Matrix b{weights, b_.type, depth_stride_.value(), column_stride_.value()};
    const std::string layout = str("panels {} {} {}", groups, depth, b.row_stride);
    packed_ = preparation.pack(b_, layout, 4 * groups * packed_floats(depth, columns), [&](void* to) {
      for_each_task(
          depth * columns < kRowBlockFloats ? 1 : preparation.threads, groups * panels, [&](int64_t task, int) {
            const int64_t left = task % panels * kPanelColumns;
            pack_panels(static_cast<float*>(to) + task * depth * kPanelColumns,
                        b.from(0, task / panels * columns + left), depth, std::min(kPanelColumns, columns - left));
          });
    });
    preparation.replaced.push_back(b_.buffer);
  }

  void run(const Frame& frame) const override {
    Problem p{1, 0, frame(depth_), frame(columns_)};
    std::optional<Geometry> windows;
    int64_t pixel_stride = 0;
    if (conv_ != nullptr) {
      const Geometry geometry(conv_->window, a_, conv_->transposed, frame.symbols);
      p.count = conv_->groups;
      p.rows = geometry.pixels();
      pixel_stride = geometry.input_strides[2];
      if (!geometry.is_pointwise()) windows = geometry;
    } else {
      for (size_t k = 0; k + 2 < axes_.size(); ++k) p.count *= frame(axes_[k]);
      p.rows = frame(axes_.end()[-2]);
    }
    if (p.count <= 0 || p.rows <= 0 || p.columns <= 0) return;

    const Blocking block = choose_blocking(frame, p);
    const int64_t integers = round_up(windows ? windows->taps() : std::ssize(axes_), 8);
    const int64_t panel_floats = packed_ ? 0 : packed_floats(p.depth, block.step);
    const bool in_place = !windows && a_.type == DataType::kF32 && (a_.strides.back().is(1) || p.depth == 1);
    if (!frame.begin(block.threads, 8 * integers + 4 * (panel_floats + (in_place ? 0 : block.rows * p.depth)))) return;
    const int64_t row_blocks = ceil_div(p.rows, block.rows);
    const int64_t column_blocks = ceil_div(p.columns, block.columns);
    for_each_task(block.threads, p.count * row_blocks * column_blocks, [&](int64_t task, int thread) {
      auto* scratch = frame.workspace.of_thread<int64_t>(thread);
      auto* panels = reinterpret_cast<float*>(scratch + integers);
      float* gathered = panels + panel_floats;
      const int64_t index = task / column_blocks / row_blocks;
      const Operands operands =
          conv_ != nullptr ? group(frame, p, index, pixel_stride) : batch(frame, index, {scratch, axes_.size()});
      const Matrix& a = operands.a;
      const int64_t top = task / column_blocks % row_blocks * block.rows;
      const int64_t rows = std::min(block.rows, p.rows - top);
      if (windows) {
        gather_windows(gathered, a, *windows, windows->channels / p.count, top, rows, scratch);
      } else if (!in_place) {
        for (int64_t r = 0; r < rows; ++r) {
          read_floats(gathered + r * p.depth, a.at(top + r, 0), a.type, a.column_stride, p.depth);
        }
      }
      const float* first_row = in_place ? reinterpret_cast<const float*>(a.at(top, 0)) : gathered;
      const int64_t end = std::min((task % column_blocks + 1) * block.columns, p.columns);
      for (int64_t left = task % column_blocks * block.columns; left < end; left += block.step) {
        const int64_t columns = std::min(block.step, end - left);
        if (!packed_) pack_panels(panels, operands.b.from(0, left), p.depth, columns);
        multiply(first_row, in_place ? a.row_stride : p.depth, packed_ ? operands.panels + left * p.depth : panels,
                 rows, p.depth, columns, operands.output.from(top, left));
      }
    });
  }

  std::string tactic() const override { return conv_ != nullptr ? "blocked_conv" : "blocked_gemm"; }

 private:
  Matrix right_factor(const Frame& frame) const {
    return {packed_ ? nullptr : frame.data(b_), b_.type, frame(depth_stride_), frame(column_stride_)};
  }

  Operands group(const Frame& frame, const Problem& p, int64_t index, int64_t pixel_stride) const {
    const Matrix x{frame.data(a_), a_.type, pixel_stride, 1};
    Operands operands{
        x.from(0, index * frame(b_.shape.back())), {}, nullptr, epilogue_.bind(frame).from(0, index * p.columns)};
    if (packed_) {
      operands.panels = static_cast<const float*>(packed_.get()) + index * packed_floats(p.depth, p.columns);
    } else {
      operands.b = right_factor(frame).from(0, index * p.columns);
    }
    return operands;
  }

  Operands batch(const Frame& frame, int64_t index, std::span<int64_t> place) const {
    Matrix a{frame.data(a_), a_.type, frame(a_.strides.end()[-2]), frame(a_.strides.back())};
    Matrix b = right_factor(frame);
    for (size_t k = axes_.size() - 2; k-- > 0;) {
      place[k] = index % frame(axes_[k]);
      index /= frame(axes_[k]);
      if (!a_.shape[k].is(1)) a.data += place[k] * frame(a_.strides[k]) * byte_size(a.type);
      if (b_.shape.size() > 2 && !b_.shape[k].is(1)) b.data += place[k] * frame(b_.strides[k]) * byte_size(b.type);
    }
    return {a, b, static_cast<const float*>(packed_.get()), epilogue_.bind(frame, place)};
  }

  View a_, b_;
  ir::Op op_;
  const ir::Conv* conv_;
  ir::Shape axes_;
  Epilogue epilogue_;
  Dim depth_, columns_, depth_stride_, column_stride_;
  std::shared_ptr<void> packed_;
};

}  // namespace

std::unique_ptr<Kernel> make_product_kernel(const Region& region, const Epilogue& epilogue) {
  return std::make_unique<ProductKernel>(region, epilogue);
}

}  // namespace cam::cpu
