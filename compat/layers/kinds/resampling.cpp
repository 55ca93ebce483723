// Layers that interpolate.
#include <cmath>

#include "layers/expansion.h"

namespace camshaft::tensorrt {
namespace {

// By their enumerations.
constexpr const char* kModes[] = {"nearest", "linear", "cubic"};
constexpr const char* kCoordinates[] = {"align_corners", "asymmetric", "half_pixel"};
constexpr const char* kRoundings[] = {"round_prefer_ceil", "round_prefer_floor", "floor", "ceil"};

// floor(length * scale). Where the length varies, the scale is taken as a fraction, so that the size stays a formula.
Expr scaled_size(Expansion& e, Expr x, int axis, float scale) {
  constexpr int64_t kFinest = 1 << 12;
  if (!(scale > 0 && scale < kFinest)) e.refuse("its scales must be positive, and below " + std::to_string(kFinest));
  if (x.dim(axis) >= 0) return e.integers({static_cast<int64_t>(static_cast<float>(x.dim(axis)) * scale)});
  const auto numerator = [&](int64_t denominator) {
    return std::round(static_cast<double>(scale) * static_cast<double>(denominator));
  };
  int64_t denominator = 1;
  while (denominator < kFinest &&
         static_cast<float>(numerator(denominator) / static_cast<double>(denominator)) != scale)
    ++denominator;
  return x.size(axis) * numerator(denominator) / e.integer(denominator);
}

// ONNX would take the ratio from the scales, where TensorRT takes it from the two lengths.
Expr output_sizes(Expansion& e, Expr x) {
  const auto require_count = [&](int64_t count) {
    if (count != e.shown_rank(x))
      e.refuse("it has " + std::to_string(count) + " sizes or scales, but its input is " + e.shown_shape(x));
  };
  Exprs sizes = {x.sizes(0, e.hidden())};
  if (e.has_input(1) || e.has("shape")) {
    sizes.push_back(e.has_input(1) ? e.list_input(1) : e.integers(e.dims("shape")));
    require_count(sizes[1].dim(0));
    return e.concat(sizes);
  }
  const auto scales = std::get<std::vector<float>>(e.layer.value("scales"));
  require_count(std::ssize(scales));
  for (int axis = 0; axis < std::ssize(scales); ++axis)
    sizes.push_back(scaled_size(e, x, axis + e.hidden(), scales[axis]));
  return e.concat(sizes);
}

Exprs resize(Expansion& e) {
  const Expr x = e.input(0);
  if (!e.has_input(1) && !e.has("shape") && !e.has("scales")) return {x};
  const auto coordinates = e.choice<nv::ResizeCoordinateTransformation>("coordinate_transformation");
  const bool starts_at_corner =
      coordinates == nv::ResizeCoordinateTransformation::kHALF_PIXEL && e.flag("selector_for_single_pixel");
  return {e.op("Resize", {x, Expr(), Expr(), output_sizes(e, x)},
               {{"mode", kModes[e.number("resize_mode")]},
                {"coordinate_transformation_mode",
                 starts_at_corner ? "pytorch_half_pixel" : kCoordinates[static_cast<int>(coordinates)]},
                {"nearest_mode", kRoundings[e.number("nearest_rounding")]},
                {"cubic_coeff_a", e.real("cubic_coeff")},
                {"exclude_outside", e.flag("exclude_outside")}})};
}

Exprs grid_sample(Expansion& e) {
  constexpr const char* kPaddings[] = {nullptr, nullptr, "border", "zeros", "reflection"};
  const char* padding = kPaddings[e.number("sample_mode")];
  if (padding == nullptr) e.refuse("its sample mode must be FILL, CLAMP or REFLECT");
  return {e.op("GridSample", {e.input(0), e.input(1)},
               {{"mode", kModes[e.number("interpolation_mode")]},
                {"padding_mode", padding},
                {"align_corners", e.flag("align_corners")}})};
}

constexpr Expander kExpanders[] = {{nv::LayerType::kGRID_SAMPLE, grid_sample}, {nv::LayerType::kRESIZE, resize, true}};

}  // namespace

Expanders resampling_expanders() { return kExpanders; }

}  // namespace camshaft::tensorrt
