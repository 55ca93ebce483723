// Programs for TensorRT 7 and 8 include this. Its own functions served networks that were built layer by layer.
#pragma once

#include "NvInfer.h"
