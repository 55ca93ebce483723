// Convolutions, and products with constant weights, through oneDNN. A product is a convolution with a window of one,
// which is the only form whose weights oneDNN keeps packed on every processor.
#include <algorithm>

#include "cpu/anchors.h"
#include "cpu/geometry.h"
#include "cpu/onednn.h"

namespace cam::cpu {
namespace {

constexpr size_t kShapesKept = 32;

// The rows of the source, and its spatial sizes: all that differs between two runs.
using Key = std::array<int64_t, 10>;
// Most recently used first. Null where oneDNN refused.
using Cache = std::vector<std::pair<Key, std::unique_ptr<onednn::Convolution>>>;

bool is_dense(const View& view) {
  const ir::Shape dense = ir::dense_strides(view.shape);
  for (size_t k = 0; k < dense.size(); ++k) {
    if (!view.shape[k].is(1) && view.strides[k] != dense[k]) return false;
  }
  return true;
}

std::optional<ir::Scalar> activation_of(const Epilogue& epilogue) {
  if (epilogue.high == HUGE_VALF && epilogue.low == -HUGE_VALF) return epilogue.activation;
  return epilogue.high == HUGE_VALF && epilogue.low == 0 ? ir::Scalar::kRelu : ir::Scalar::kClamp;
}

class OneDnnKernel final : public Kernel {
 public:
  OneDnnKernel(const Region& region, Epilogue epilogue, std::unique_ptr<Kernel> own)
      : anchor_(*region.anchor),  // NOLINT(bugprone-unchecked-optional-access)
        conv_(anchor_.op.get_if<ir::Conv>()),
        axes_(region.axes),
        epilogue_(std::move(epilogue)),
        own_(std::move(own)) {
    for (int k = 0; k < std::ssize(epilogue_.addends); ++k) {
      (epilogue_.addends[k].row_stride.is(0) ? bias_ : residual_) = k;
    }
  }

  // The weights' layout is the one that suits the typical shape, and every other shape must make do with it.
  void prepare(Preparation& preparation) override {
    const View& w = anchor_.inputs[1];
    const std::byte* weights = preparation.constant(w);
    const std::optional<onednn::Problem> problem = problem_at([](const Dim& dim) { return dim.typical(); });
    const auto convolution = weights != nullptr && problem ? onednn::Convolution::create(*problem, nullptr) : nullptr;
    if (!convolution) return own_->prepare(preparation);
    name_ = convolution->name();
    layout_ = convolution->layout();
    const Sizes strides = weight_strides();
    const std::string key =
        str("onednn {} {} {} {}", name_, join(problem->source), join(problem->destination), join(strides));
    packed_ = preparation.pack(w, key, convolution->weight_bytes(),
                               [&](void* to) { convolution->pack(to, weights, strides); });
  }

  void run(const Frame& frame) const override {
    onednn::Convolution* convolution = packed_ ? find(frame) : nullptr;
    if (convolution == nullptr) return own_->run(frame);
    if (!frame.begin(1, convolution->scratch_bytes())) return;
    const Output output = epilogue_.bind(frame);
    const auto addend = [&](int k) { return k < 0 ? nullptr : output.addends[k].data; };

    convolution->run({frame.data(anchor_.inputs[0]), packed_.get(), addend(bias_), addend(residual_), output.data,
                      frame.workspace.of_thread(0)});
  }

  std::string tactic() const override { return packed_ ? "onednn " + name_ : own_->tactic(); }

 private:
  onednn::Convolution* find(const Frame& frame) const {
    Key key = {frame(axes_[0])};
    for (size_t k = 1; k + 1 < axes_.size(); ++k) {
      key[3 * k - 2] = frame(axes_[k]);
      key[3 * k - 1] = frame(anchor_.inputs[0].shape[k]);
      key[3 * k] = frame(conv_->window.before[k - 1]);
    }
    if (!frame.state) frame.state = std::make_shared<Cache>();
    Cache& cache = *static_cast<Cache*>(frame.state.get());
    auto found = std::find_if(cache.begin(), cache.end(), [&](const auto& entry) { return entry.first == key; });
    if (found == cache.end()) {
      if (cache.size() == kShapesKept) cache.pop_back();
      const std::optional<onednn::Problem> problem = problem_at(std::cref(frame));
      cache.emplace_back(key, problem ? onednn::Convolution::create(*problem, layout_) : nullptr);
      found = cache.end() - 1;
    }
    std::rotate(cache.begin(), found, found + 1);
    return cache.front().second.get();
  }

  // Nothing if a tensor is empty.
  std::optional<onednn::Problem> problem_at(const std::function<int64_t(const Dim&)>& value) const {
    const ir::Shape& x = anchor_.inputs[0].shape;
    const int64_t inputs = value(x.back());
    const int64_t outputs = value(axes_.back());
    onednn::Problem p{.has_bias = bias_ >= 0,
                      .has_residual = residual_ >= 0,
                      .activation = activation_of(epilogue_),
                      .low = epilogue_.low,
                      .high = epilogue_.high};
    if (conv_ == nullptr) {
      p.source = {1, inputs, value(x[0])};
      p.destination = {1, outputs, value(x[0])};
      p.weights = {outputs, inputs, 1};
      p.strides = {1};
      p.dilations = p.before = p.after = {0};
    } else {
      p.source = {value(x[0]), inputs};
      p.destination = {value(x[0]), outputs};
      p.weights = {outputs / conv_->groups, inputs / conv_->groups};
      if (conv_->groups > 1) p.weights.insert(p.weights.begin(), conv_->groups);
      p.transposed = conv_->transposed;
      for (size_t k = 0; k + 2 < x.size(); ++k) {
        if (!add_axis(p, k, value(x[k + 1]), value(axes_[k + 1]), value(conv_->window.before[k]))) return {};
      }
    }
    const auto is_empty = [](const Sizes& sizes) { return *std::min_element(sizes.begin(), sizes.end()) <= 0; };
    if (is_empty(p.source) || is_empty(p.destination)) return {};
    return p;
  }

  // False for padding as wide as the window, which some of oneDNN's kernels get wrong.
  bool add_axis(onednn::Problem& p, size_t k, int64_t input, int64_t output, int64_t before) const {
    const ir::Window& window = conv_->window;
    const int64_t reach = (window.size[k] - 1) * window.dilations[k] + 1;
    const int64_t last = ((p.transposed ? input : output) - 1) * window.strides[k];
    const int64_t after = last + reach - before - (p.transposed ? output : input);
    p.source.push_back(input);
    p.destination.push_back(output);
    p.weights.push_back(window.size[k]);
    p.strides.push_back(window.strides[k]);
    p.dilations.push_back(window.dilations[k] - 1);
    p.before.push_back(before);
    p.after.push_back(std::max<int64_t>(after, 0));
    return before >= 0 && before < reach && after < reach && after > -window.strides[k];
  }

  Sizes weight_strides() const {
    const View& w = anchor_.inputs[1];
    if (conv_ == nullptr) {
      const size_t column_axis = anchor_.op.get<ir::MatMul>().transpose_b ? 0 : 1;
      const auto stride = [&](size_t axis) { return std::max<int64_t>(w.strides[axis].value(), 1); };
      return {stride(column_axis), stride(1 - column_axis), 1};
    }
    const Sizes dense = ir::evaluate(ir::dense_strides(w.shape), {});
    Sizes strides = {dense[0], 1};
    if (conv_->groups > 1) strides.insert(strides.begin(), dense[0] * w.shape[0].value() / conv_->groups);
    strides.insert(strides.end(), dense.begin() + 1, dense.end() - 1);
    return strides;
  }

  lower::Anchor anchor_;
  const ir::Conv* conv_;
  ir::Shape axes_;
  Epilogue epilogue_;
  std::unique_ptr<Kernel> own_;    // For whatever oneDNN refuses.
  int bias_ = -1, residual_ = -1;  // Places in epilogue_.addends.
  std::string name_;
  std::shared_ptr<const onednn::Layout> layout_;
  std::shared_ptr<void> packed_;
};

bool fits_onednn(const Region& region, const Epilogue& epilogue) {
  const lower::Anchor& anchor = *region.anchor;  // NOLINT(bugprone-unchecked-optional-access)
  const Dim& columns = region.axes.back();
  const auto count_with_stride = [&](const Dim& stride) {
    return std::ranges::count_if(epilogue.addends, [&](const RowMajor& addend) { return addend.row_stride == stride; });
  };
  const auto biases = count_with_stride(0);
  const auto residuals = count_with_stride(columns);
  const auto activation = activation_of(epilogue);
  const View& w = anchor.inputs[1];
  const bool is_plain_product =
      anchor.op.is<ir::MatMul>() && region.axes.size() == 2 &&
      std::ranges::none_of(w.strides, [](const Dim& stride) { return stride.range().min < 1; });
  return (anchor.op.is<ir::Conv>() || is_plain_product) && w.type == DataType::kF32 && is_dense(anchor.inputs[0]) &&
         epilogue.destination.row_stride == columns && biases <= 1 && residuals <= 1 &&
         biases + residuals == std::ssize(epilogue.addends) && (!activation || onednn::has_activation(*activation));
}

}  // namespace

std::unique_ptr<Kernel> prefer_onednn(const Region& region, const Epilogue& epilogue, std::unique_ptr<Kernel> own) {
  if (!fits_onednn(region, epilogue) || !onednn::why_unavailable().empty()) return own;
  return std::make_unique<OneDnnKernel>(region, epilogue, std::move(own));
}

}  // namespace cam::cpu
