// Dims2, Dims3, Dims4 and DimsHW.
#pragma once

#include "NvInferRuntimeBase.h"
