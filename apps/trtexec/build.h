// From the build flags to a plan.
#pragma once

#include <string>

#include "camshaft/camshaft.hpp"
#include "flags.h"

namespace camshaft::trtexec {

// "FP32+FP16", as the build options print it.
std::string precision_text(const Flags& flags);

// `options` already holds the device and the log.
Plan build_plan(const Flags& flags, Options& options);

}  // namespace camshaft::trtexec
