// The helpers of the samples of some releases include this. There is no safety runtime.
#pragma once

#include "NvInferRuntime.h"
