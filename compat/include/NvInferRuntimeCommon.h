// What both the runtime and plugins use.
#pragma once

#include "NvInferRuntimeBase.h"
#include "NvInferRuntimePlugin.h"
