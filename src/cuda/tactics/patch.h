// A convolution of stride 1 can load each tile's patch of input pixels once, and find every tap's rows within it.
#pragma once

#include <cstdint>

namespace cam::cuda {

// wgmma reads rows in runs of eight, at any one distance apart. So a tile is eight pixels wide, or else is one line.
struct Patch {
  static constexpr int kRun = 8;

  int taps_x = 1, taps_y = 1;
  int dilation_x = 1, dilation_y = 1;
  bool is_line = false;

  int taps() const { return taps_x * taps_y; }
  int output_width(int tile_m) const { return is_line ? tile_m : kRun; }
  int output_height(int tile_m) const { return tile_m / output_width(tile_m); }
  int input_width(int tile_m) const { return output_width(tile_m) + (taps_x - 1) * dilation_x; }
  int input_height(int tile_m) const { return output_height(tile_m) + (taps_y - 1) * dilation_y; }
  int input_pixels(int tile_m) const { return input_width(tile_m) * input_height(tile_m); }
  int pixels_between_runs(int tile_m) const { return is_line ? kRun : input_width(tile_m); }
};

}  // namespace cam::cuda
