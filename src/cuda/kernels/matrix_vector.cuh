// A product of a few rows with weights [N, K]. kLanes threads share each column, and have its first kEarlySteps
// vectors in registers before the wait.
//
// The generated source defines Sum, the constants, rows(p), columns(p), depth(p), a_stride(p), b_stride(p),
// locate(p, block, tile_row, tile_column), and make_epilogue(p, column), whose result takes (row, sums).
#pragma once

#include "reduce.cuh"

constexpr int kColumns = kThreads / kLanes;
using Team = RowTeam<1, kColumns, kLanes>;
using Totals = Several<SumOf<Sum>, kRows>;

template <int kSteps>
struct Weights {
  Packed<Element, kWidth> at[kSteps];

  static CAM_DEVICE int k_of(int first_step, int step) {
    return ((first_step + step) * kLanes + Team::member()) * kWidth;
  }

  CAM_DEVICE void load(const Params& p, const Element* column, int first_step) {
    CAM_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      const int k = k_of(first_step, step);
      at[step] = load_packed<kWidth>(column + k, k < depth(p));
    }
  }

  CAM_DEVICE void apply(const Params& p, int first_row, int first_step, Totals& totals) const {
    CAM_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      const int k = k_of(first_step, step);
      CAM_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const auto x = load_packed<kWidth>(p.a + i64{first_row + row} * a_stride(p) + k,
                                           k < depth(p) && first_row + row < rows(p));
        CAM_UNROLL
        for (int i = 0; i < kWidth; ++i) totals.at[row].add(scalar::mul<Sum>(x[i], at[step][i]));
      }
    }
  }
};

CAM_KERNEL(kThreads, 3) matrix_vector(CAM_PARAMS Params p) {
  release_dependents();
  int tile_row, tile_column;
  locate(p, block_x(), tile_column, tile_row);
  const int first_row = tile_row * kRows;
  const int own_column = tile_column * kColumns + Team::row();
  const int column = scalar::min<int>(own_column, columns(p) - 1);
  const Element* const weights = p.b + i64{column} * b_stride(p);
  const auto finish = make_epilogue(p, column);

  Weights<kEarlySteps> early;
  if (!kConstantWeights) wait_for_dependencies();
  early.load(p, weights, 0);
  if (kConstantWeights) wait_for_dependencies();
  Totals totals;
  early.apply(p, first_row, 0, totals);
  CAM_NO_UNROLL
  for (int step = kEarlySteps; step * kLanes * kWidth < depth(p); step += kLateSteps) {
    Weights<kLateSteps> late;
    late.load(p, weights, step);
    late.apply(p, first_row, step, totals);
  }
  Team::combine(totals, shared_memory());

  Sum sum = 0;
  CAM_UNROLL
  for (int row = 0; row < kRows; ++row) sum = Team::member() == row ? totals.at[row].result() : sum;
  const int row = first_row + Team::member();
  if (Team::member() < kRows && row < rows(p) && own_column == column) finish(row, &sum);
}
