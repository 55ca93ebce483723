// Pools and depthwise convolutions: for each pixel, a vectorised loop along the channels.
#include "cpu/anchors.h"
#include "cpu/elements.h"
#include "cpu/geometry.h"
#include "cpu/rows.h"
#include "cpu/threads.h"

namespace cam::cpu {
namespace {

// From [channels, taps] to [taps, channels].
void pack_filters(float* to, const std::byte* from, DataType type, int64_t taps, int64_t channels) {
  for (int64_t tap = 0; tap < taps; ++tap) {
    read_floats(to + tap * channels, from + tap * byte_size(type), type, taps, channels);
  }
}

class WindowKernel final : public Kernel {
 public:
  WindowKernel(const Region& region, Epilogue epilogue)
      : anchor_(*region.anchor),  // NOLINT(bugprone-unchecked-optional-access)
        conv_(anchor_.op.get_if<ir::Conv>()),
        window_(conv_ != nullptr ? conv_->window : anchor_.op.get<ir::Pool>().window),
        epilogue_(std::move(epilogue)) {}

  void prepare(Preparation& preparation) override {
    const std::byte* weights = conv_ != nullptr ? preparation.constant(anchor_.inputs[1]) : nullptr;
    if (weights == nullptr) return;
    const View& view = anchor_.inputs[1];
    const int64_t taps = cam::element_count(window_.size);
    packed_ = preparation.pack(view, "filters", 4 * taps * conv_->groups, [&](void* to) {
      pack_filters(static_cast<float*>(to), weights, view.type, taps, conv_->groups);
    });
    preparation.replaced.push_back(view.buffer);
  }

  void run(const Frame& frame) const override {
    const View& x = anchor_.inputs[0];
    const Geometry geometry(window_, x, conv_ != nullptr && conv_->transposed, frame.symbols);
    const int64_t area = geometry.taps() * geometry.channels;
    if (geometry.pixels() == 0 || area == 0) return;
    const int threads = frame.threads_for(static_cast<double>(geometry.pixels() * area));
    const int64_t areas = (conv_ != nullptr ? 1 : 0) + (x.type != DataType::kF32 ? 1 : 0);
    if (!frame.begin(threads, 24 * geometry.taps() + 4 * areas * area)) return;
    for_each_range(threads, geometry.pixels(), [&](int64_t begin, int64_t end, int thread) {
      run_pixels(frame, geometry, begin, end, frame.workspace.of_thread<int64_t>(thread));
    });
  }

  std::string tactic() const override { return conv_ != nullptr ? "depthwise" : "pool"; }

 private:
  void run_pixels(const Frame& frame, const Geometry& geometry, int64_t begin, int64_t end, int64_t* offsets) const {
    const int64_t taps = geometry.taps();
    const int64_t channels = geometry.channels;
    const auto** rows = reinterpret_cast<const float**>(offsets + taps);
    const float** weights = rows + taps;
    auto* widened = reinterpret_cast<float*>(weights + taps);
    const auto* filters = static_cast<const float*>(packed_.get());
    if (conv_ != nullptr && filters == nullptr) {
      pack_filters(widened, frame.data(anchor_.inputs[1]), anchor_.inputs[1].type, taps, channels);
      filters = std::exchange(widened, widened + taps * channels);
    }
    const Matrix x{frame.data(anchor_.inputs[0]), anchor_.inputs[0].type};
    const Output output = epilogue_.bind(frame);
    const bool takes_max = conv_ == nullptr && anchor_.op.get<ir::Pool>().reduction == ir::Reduction::kMax;
    for (int64_t pixel = begin; pixel < end; ++pixel) {
      geometry.find_taps(pixel, offsets);
      int64_t count = 0;
      for (int64_t tap = 0; tap < taps; ++tap) {
        if (offsets[tap] < 0) continue;
        rows[count] = reinterpret_cast<const float*>(x.at(0, offsets[tap]));
        if (x.type != DataType::kF32) {
          read_floats(widened + tap * channels, rows[count], x.type, 1, channels);
          rows[count] = widened + tap * channels;
        }
        if (conv_ != nullptr) weights[count] = filters + tap * channels;
        ++count;
      }
      const Output row = output.from(pixel, 0);
      if (conv_ != nullptr) {
        weigh_rows(row.data, rows, weights, count, channels);
      } else {
        (takes_max ? max_rows : sum_rows)(row.data, rows, count, channels);
      }
      finish_row(row, channels);
    }
  }

  lower::Anchor anchor_;
  const ir::Conv* conv_;
  const ir::Window& window_;
  Epilogue epilogue_;
  std::shared_ptr<void> packed_;
};

}  // namespace

std::unique_ptr<Kernel> make_window_kernel(const Region& region, const Epilogue& epilogue) {
  return std::make_unique<WindowKernel>(region, epilogue);
}

}  // namespace cam::cpu
