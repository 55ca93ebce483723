// Gives each depthwise convolution its weights as [tap][channel], in the type of its sums. A thread then loads a
// tap's weights for its channels in one access, with nothing to convert.
#pragma once

#include "lower/flow.h"

namespace cam::cuda {

void lay_out_depthwise_weights(lower::Schedule& schedule);

}  // namespace cam::cuda
