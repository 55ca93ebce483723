// What the tactics know about a GPU. It comes from the driver or, when cross-building, from a table.
#pragma once

#include <cstdint>

namespace cam::cuda {

struct Target {
  int architecture = 80;  // 90 for sm_90.
  // Kernels must be right on a card with any other count; this one only guides choices and sizes grids.
  int sm_count = 108;
  int shared_bytes_per_block = 101376;
  int shared_bytes_per_sm = 102400;
  int64_t l2_bytes = 40 << 20;
  double clock_ghz = 1.4;
  double memory_bytes_per_us = 1.5e6;
  double fp16_flops_per_us = 3e8;

  // wgmma, and so this project's use of TMA and clusters, is for sm_90a alone.
  bool is_hopper() const { return architecture == 90; }
  bool has_dependent_launch() const { return architecture >= 90; }
};

}  // namespace cam::cuda
