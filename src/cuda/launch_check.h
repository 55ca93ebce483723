// The limits of the hardware and of the driver, checked with no GPU.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "cuda/launch.h"
#include "cuda/target.h"

namespace cam::cuda {

constexpr std::array<int64_t, 3> kMaxGrid = {INT32_MAX, 65535, 65535};
constexpr int kMaxMapRank = 5;

// Where an argument goes in the kernel's struct, if those before it end at `offset`.
struct ArgumentPlace {
  int offset = 0, bytes = 0;
};
ArgumentPlace place_argument(Argument::Kind kind, int offset);

// Each gives the limit that is broken, or nothing. The first looks at what is the same for every shape.
std::string broken_limit(const Launch& launch, const Target& target);
std::string broken_limit(const Launch& launch, std::span<const int64_t> symbols);

}  // namespace cam::cuda
