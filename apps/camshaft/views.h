// The other two ways to look at a plan's report.
#pragma once

#include <string>

#include "report.h"

namespace cli {

// One page that needs no other file and no script. `timed_on` names the device, if the kernels have times.
std::string html_page(const Json& plan, const std::string& title, const std::string& timed_on);

// {"same", "size": {part: [a, b]}, "reasons": [text]}
Json differences(const Json& a, const Json& b);

}  // namespace cli
