// The CPU back end. It needs no compiler: a portable graph is lowered when it is loaded.
#pragma once

#include <memory>

#include "lower/backend.h"

namespace cam::cpu {

// Each run uses up to `threads` threads; 0 means every core that the process may use.
std::shared_ptr<lower::Device> open_device(int threads);

}  // namespace cam::cpu
