// A place in a ring of stages, with the parity of the barrier phase that belongs to this lap.
#pragma once

#include "prelude.cuh"

template <int kStages>
struct RingPlace {
  int stage = 0;
  int parity = 0;

  CAM_DEVICE void next() {
    if (++stage == kStages) {
      stage = 0;
      parity ^= 1;
    }
  }
  CAM_DEVICE void skip(int stages) {
    stage += stages;
    parity ^= stage / kStages & 1;
    stage %= kStages;
  }
};
