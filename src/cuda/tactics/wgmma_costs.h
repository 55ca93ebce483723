// What a setting of the wgmma product should cost.
#pragma once

#include "cuda/tactics/wgmma_config.h"

namespace cam::cuda {

// Fitted to an H100. bench/fit_wgmma_costs.cpp fits them again, to the timings in bench/wgmma_timings.txt.
struct WgmmaCosts {
  double clock_share = 0.885;  // Under load the clock stays below its peak.

  // One step along K.
  double tensor_share = 0.775;           // Of an instruction's nominal cycles.
  double operand_bytes_per_cycle = 247;  // That TMA writes to shared memory at the tensor cores' expense.
  double lone_group_cycles = 19;         // When no other warpgroup fills the gap between steps.
  double sm_load_bytes_per_cycle = 167;  // Into one SM.
  double l2_bytes_per_cycle = 7420;      // Into all of them.
  double least_step_cycles = 137;        // The producer's own loop.
  double short_row_cycles = 2;           // TMA's time for a row, however short.
  double refill_cycles = 587;            // From freeing a stage to finding it full again.

  // One tile's epilogue.
  double epilogue_start_cycles = 57;
  double folded_norm_cycles = 86;
  double overhead_instructions = 1.4;  // For each element.
  double instructions_per_cycle = 144;
  double epilogue_bytes_per_cycle = 45;
  double narrow_access_factor = 2.6;  // For a lane of fewer than eight columns and 16 bytes.
  double split_start_cycles = 90;
  double split_sums_per_cycle = 4;
  double unhidden_epilogue_share = 0.33;  // When it runs beside another tile's product.

  // Tensors that do not fit in L2.
  double memory_rate_factor = 1.06;
  double unhidden_memory_share = 0.43;
  double large_burst_factor = 1.08;  // Where memory is the limit, for a tile whose epilogue loads much at once.

  // Starting.
  double unhidden_gathering_share = 0.5;  // Of the short rows of resident weights.
  double whole_sm_cycles = 164;           // Such a block starts only when the kernel before it has left.
  double resident_bytes_per_cycle = 120;
  double patch_resident_bytes_per_cycle = 45;
  double short_ring_cycles = 776;  // When half an SM holds only some of the steps.
  double launch_cycles = 2760;
  double cluster_start_cycles = 345;
  double shared_sm_cycles = 78;
};

double estimate_us(const WgmmaWork& work, const WgmmaConfig& config, const Target& target, const WgmmaCosts& fit = {});

}  // namespace cam::cuda
