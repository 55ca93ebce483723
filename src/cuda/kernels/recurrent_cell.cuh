// One step of one hidden unit of an RNN, GRU or LSTM, given its products with the recurrent weights.
//
// The generated source defines kGates, kDirections, kReversed, kClip, kLinearBeforeReset, kConstantWeights, steps(p),
// batch(p), hidden(p) and activate(direction, which, x).
#pragma once

#include "reduce.cuh"

constexpr bool kIsGru = kGates == 3;
constexpr bool kIsLstm = kGates == 4;
// Its last gate multiplies a state that the others have reset, so a step has two products in turn.
constexpr bool kResetsFirst = kIsGru && !kLinearBeforeReset;
constexpr int kExtras = kIsLstm ? 3 : kIsGru ? 1 : 0;

// A value for each gate.
struct Gates {
  float at[4];
};

// The first kCount of one unit's values, which lie `size` apart.
template <int kCount>
CAM_DEVICE Gates load_gates(const float* first, int size, bool inside = true) {
  Gates gates{};
  CAM_UNROLL
  for (int i = 0; i < kCount; ++i) gates.at[i] = load_value(first + i * size, inside);
  return gates;
}

CAM_DEVICE float gate(int direction, int which, float x) {
  return activate(direction, which, kClip > 0 ? scalar::clamp(x, -kClip, kClip) : x);
}

// Returns the next h, and updates an LSTM's c.
CAM_DEVICE float next_h(int direction, const Gates& x, const Gates& sums, const Gates& extra, float h, float& c) {
  const auto sum = [&](int number) { return x.at[number] + sums.at[number]; };
  if constexpr (kIsLstm) {
    const float input = gate(direction, 0, sum(0) + extra.at[0] * c);
    c = gate(direction, 0, sum(2) + extra.at[2] * c) * c + input * gate(direction, 1, sum(3));
    return gate(direction, 0, sum(1) + extra.at[1] * c) * activate(direction, 2, c);
  } else if constexpr (kIsGru) {
    const float update = gate(direction, 0, sum(0));
    const float carried = (sums.at[2] + extra.at[0]) * (kLinearBeforeReset ? gate(direction, 0, sum(1)) : 1.0f);
    return (1 - update) * gate(direction, 1, x.at[2] + carried) + update * h;
  } else {
    return gate(direction, 0, sum(0));
  }
}

// Which vector of x and y a row's step number `i` uses.
CAM_DEVICE i64 place_of_step(const Params& p, int direction, int row, int length, int i) {
  const bool is_reversed = (kReversed >> direction & 1) != 0 && i < length;
  return (i64{is_reversed ? length - 1 - i : i} * batch(p) + row) * kDirections + direction;
}
