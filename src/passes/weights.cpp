#include "passes/weights.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <optional>

#include "base/parallel.h"
#include "ir/interpreter.h"

namespace cam::passes {
namespace {

constexpr int64_t kElementsPerTask = 1 << 18;
constexpr int64_t kTile = 32;

// A transposition as [batch, rows, columns] -> [batch, columns, rows].
struct Swap {
  int64_t batch = 1, rows = 1, columns = 1;
};

std::optional<Swap> as_swap(const Sizes& sizes, const ir::Axes& order) {
  const int rank = static_cast<int>(order.size());
  int first = 0;
  while (first < rank && order[first] == first) ++first;
  if (first == rank) return {};
  const int split = order[first];
  Swap swap;
  for (int k = 0; k < rank; ++k) {
    if (k >= first && order[k] != first + (split - first + k - first) % (rank - first)) return {};
    if (k < first) swap.batch *= sizes[k];
    if (k >= first) (k < split ? swap.rows : swap.columns) *= sizes[k];
  }
  return swap;
}

template <class Bits>
void swap_axes(const Tensor& x, const Swap& swap, Tensor& result, int threads) {
  const int64_t bands = ceil_div(swap.columns, kTile);
  const int64_t total = swap.batch * bands;
  const int64_t per_task = ceil_div(kElementsPerTask, swap.rows * std::min(kTile, swap.columns));
  parallel_for(ceil_div(total, per_task), threads, [&](int64_t task) {
    const int64_t rows = swap.rows;
    const int64_t columns = swap.columns;
    for (int64_t band = task * per_task; band < std::min(total, (task + 1) * per_task); ++band) {
      const Bits* from = x.elements<Bits>().data() + band / bands * rows * columns;
      Bits* to = result.mutable_elements<Bits>().data() + band / bands * rows * columns;
      const int64_t left = band % bands * kTile;
      for (int64_t top = 0; top < rows; top += kTile) {
        const int64_t bottom = std::min(rows, top + kTile);
        for (int64_t column = left; column < std::min(columns, left + kTile); ++column) {
          for (int64_t row = top; row < bottom; ++row) to[column * rows + row] = from[row * columns + column];
        }
      }
    }
  });
}

Tensor rows_of(const Tensor& x, int64_t first, int64_t count) {
  if (x.rank() == 0 || x.sizes()[0] == 1) return x;
  Sizes sizes = x.sizes();
  sizes[0] = count;
  return {x.type(), sizes, x.data() + first * (x.byte_count() / x.sizes()[0]), std::make_shared<Tensor>(x)};
}

bool fits_fp32(DataType type) { return is_float(type) && byte_size(type) <= 4; }

// The product of two floats is exact in the interpreter's doubles, so this rounds as it does.
Tensor scaled_rows(const Tensor& x, const Tensor& scales) {
  const Tensor wide = x.converted(DataType::kF32);
  Tensor result(DataType::kF32, x.sizes());
  const int64_t length = x.count() / scales.count();
  for (int64_t row = 0; row < scales.count(); ++row) {
    const auto scale = static_cast<float>(scales.get_double(row));
    const float* from = wide.elements<float>().data() + row * length;
    std::transform(from, from + length, result.mutable_elements<float>().data() + row * length,
                   [=](float w) { return w * scale; });
  }
  return result;
}

Tensor pointwise_by_rows(const ir::Node& node, const std::vector<Tensor>& inputs, Tensor result, int threads) {
  const int64_t rows = result.sizes()[0];
  const int64_t per_task = ceil_div(kElementsPerTask / 4, result.count() / rows);
  const bool scales_rows = node.op.get<ir::Pointwise>().scalar == ir::Scalar::kMul && fits_fp32(inputs[0].type()) &&
                           fits_fp32(inputs[1].type()) && fits_fp32(result.type()) &&
                           inputs[0].sizes() == result.sizes() &&
                           (inputs[1].count() == 1 || inputs[1].count() == inputs[1].sizes()[0]);
  parallel_for(ceil_div(rows, per_task), threads, [&](int64_t task) {
    const int64_t first = task * per_task;
    const int64_t count = std::min(per_task, rows - first);
    std::vector<Tensor> parts;
    for (const Tensor& input : inputs) parts.push_back(rows_of(input, first, count));
    ir::Node part{node.op, node.inputs, node.outputs};
    part.outputs[0].shape[0] = count;
    const Tensor done =
        scales_rows ? scaled_rows(parts[0], parts[1]).converted(result.type()) : ir::evaluate(part, parts)[0];
    std::memcpy(result.mutable_data() + first * (result.byte_count() / rows), done.data(), done.byte_count());
  });
  return result;
}

// Below the infinity's code, a larger magnitude has a larger code.
template <class Bits>
Bits largest_code(const std::byte* bytes, int64_t count, Bits infinity) {
  constexpr Bits kMagnitude = static_cast<Bits>(~Bits{0}) >> 1;
  constexpr int kLanes = 16;
  const auto finite = [=](int64_t place) {
    Bits code;
    std::memcpy(&code, bytes + place * sizeof(Bits), sizeof(Bits));
    code &= kMagnitude;
    return code < infinity ? code : Bits{0};
  };
  Bits lanes[kLanes] = {};
  int64_t place = 0;
  for (; place + kLanes <= count; place += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = std::max(lanes[lane], finite(place + lane));
  }
  for (; place < count; ++place) lanes[0] = std::max(lanes[0], finite(place));
  return *std::ranges::max_element(lanes);
}

double largest_in(const Tensor& x, int64_t first, int64_t count) {
  const std::byte* bytes = x.data() + first * byte_size(x.type());
  switch (x.type()) {
    case DataType::kF32: return std::bit_cast<float>(largest_code<uint32_t>(bytes, count, 0x7F800000));
    case DataType::kF16: return from_f16_bits(largest_code<uint16_t>(bytes, count, 0x7C00));
    case DataType::kBF16: return from_bf16_bits(largest_code<uint16_t>(bytes, count, 0x7F80));
    default: break;
  }
  double largest = 0;
  for (int64_t k = first; k < first + count; ++k) {
    if (const double value = std::abs(x.get_double(k)); std::isfinite(value)) largest = std::max(largest, value);
  }
  return largest;
}

}  // namespace

Tensor evaluate_quickly(const ir::Node& node, const std::vector<Tensor>& inputs, int threads) {
  const DataType type = node.outputs[0].element;
  const Sizes sizes = ir::evaluate(node.outputs[0].shape, {});
  if (cam::element_count(sizes) < 1024) return ir::evaluate(node, inputs)[0];
  if (const auto* transpose = node.op.get_if<ir::Transpose>(); transpose != nullptr && inputs[0].type() == type) {
    const std::optional<Swap> swap = as_swap(inputs[0].sizes(), transpose->order);
    if (swap && byte_size(type) <= 4) {
      if (swap->rows == 1 || swap->columns == 1) return inputs[0].reshaped(sizes);
      Tensor result(type, sizes);
      if (byte_size(type) == 1) swap_axes<uint8_t>(inputs[0], *swap, result, threads);
      if (byte_size(type) == 2) swap_axes<uint16_t>(inputs[0], *swap, result, threads);
      if (byte_size(type) == 4) swap_axes<uint32_t>(inputs[0], *swap, result, threads);
      return result;
    }
  }
  if (const auto* pointwise = node.op.get_if<ir::Pointwise>()) {
    if (pointwise->scalar == ir::Scalar::kCast && fits_fp32(type) && fits_fp32(inputs[0].type()))
      return inputs[0].converted(type);
    return pointwise_by_rows(node, inputs, Tensor(type, sizes), threads);
  }
  return ir::evaluate(node, inputs)[0];
}

double largest_magnitude(const Tensor& tensor) { return largest_in(tensor, 0, tensor.count()); }

}  // namespace cam::passes
