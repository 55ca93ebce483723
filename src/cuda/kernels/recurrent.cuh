// The sequential part of an RNN, GRU or LSTM. A block takes one direction of one row through every step. It keeps
// the first kHeldRows rows of the recurrent weights in shared memory; kLanes threads share each row's product.
//
// Besides what recurrent_cell.cuh needs, the generated source defines state_of(p), which gives (kGates + 3) * hidden
// floats for this block.
#pragma once

#include "recurrent_cell.cuh"

using Team = RowTeam<1, kThreads / kLanes, kLanes>;

struct Cell {
  int size, direction;
  const float *weights, *held, *extra;
  float *h, *c, *reset_h, *sums;

  // sums[row] = weights[row] . state, for rows from `first` up to `last`.
  CAM_DEVICE void multiply(const float* state, int first, int last) const {
    for (int start = first; start < last; start += kThreads / kLanes) {
      const int row = start + Team::row();
      const float* const from = row < kHeldRows ? held + row * size : weights + i64{row} * size;
      SumOf<float> total;
      for (int k = Team::member() * kWidth; row < last && k < size; k += kLanes * kWidth) {
        const auto weight = load_packed<kWidth>(from + k);
        const auto value = load_packed<kWidth>(state + k);
        CAM_UNROLL
        for (int i = 0; i < kWidth; ++i) total.add(weight[i] * value[i]);
      }
      Team::combine_in_warp(total);
      if (row < last && Team::member() == 0) sums[row] = total.value;
    }
    sync_block();
  }

  CAM_DEVICE void step(const float* x, float* y) const {
    multiply(h, 0, (kResetsFirst ? 2 : kGates) * size);
    if constexpr (kResetsFirst) {
      for (int j = thread_index(); j < size; j += kThreads)
        reset_h[j] = gate(direction, 0, x[size + j] + sums[size + j]) * h[j];
      sync_block();
      multiply(reset_h, 2 * size, 3 * size);
    }
    for (int j = thread_index(); j < size; j += kThreads) {
      y[j] = h[j] = next_h(direction, load_gates<kGates>(x + j, size), load_gates<kGates>(sums + j, size),
                           load_gates<kExtras>(extra + j, size), h[j], c[j]);
    }
    sync_block();
  }
};

CAM_KERNEL(kThreads, 1) recurrent(CAM_PARAMS Params p) {
  release_dependents();
  const int direction = block_x() % kDirections, row = block_x() / kDirections, size = hidden(p);
  const float* const weights = p.weights + i64{direction} * kGates * size * size;
  float* const held = reinterpret_cast<float*>(shared_memory());
  if (!kConstantWeights) wait_for_dependencies();
  for (int i = thread_index() * kWidth; i < kHeldRows * size; i += kThreads * kWidth) {
    store_packed(held + i, load_packed<kWidth>(weights + i));
  }
  wait_for_dependencies();

  float* const state = state_of(p);
  const Cell cell{size,         direction,        weights,         held, p.extra + direction * kExtras * size, state,
                  state + size, state + 2 * size, state + 3 * size};
  const i64 own = (i64{direction} * batch(p) + row) * size;
  for (int j = thread_index(); j < size; j += kThreads) {
    cell.h[j] = p.first_h[own + j];
    if (kIsLstm) cell.c[j] = p.first_c[own + j];
  }
  sync_block();

  const int length = scalar::clamp<int>(p.lengths[row], 0, steps(p));
  for (int i = 0; i < steps(p); ++i) {
    const i64 place = place_of_step(p, direction, row, length, i);
    if (i < length) {
      cell.step(p.x + place * kGates * size, p.y + place * size);
    } else {
      for (int j = thread_index(); j < size; j += kThreads) p.y[place * size + j] = 0;
    }
  }
  for (int j = thread_index(); j < size; j += kThreads) {
    p.last_h[own + j] = cell.h[j];
    if (kIsLstm) p.last_c[own + j] = cell.c[j];
  }
}
