// The limits of this processor, for rooflines. No register states them, so they are measured.
#pragma once

namespace cam::cpu {

struct Peaks {
  double flops_per_s = 0;  // FP32 multiply-adds on the widest vectors.
  double bytes_per_s = 0;  // Read and written, past the caches.
};

// The first call for a number of threads takes about 50 ms.
Peaks measured_peaks(int threads);

}  // namespace cam::cpu
