// Log lines and numbers in the forms that scripts parse.
#pragma once

#include <string>
#include <string_view>

#include "camshaft/camshaft.hpp"

namespace camshaft::trtexec {

// Each line of a message gets the time and a letter. Information goes to standard output, the rest to standard error.
void info(std::string_view message);
void warn(std::string_view message);
void error(std::string_view message);
// Options whose messages come out here, marked as the library's.
Options logging_options(bool verbose);

[[noreturn]] void refuse(const std::string& reason);

// Six significant digits, always with a point and never with an exponent.
std::string number(double value);
std::string fixed(double value, int decimals, int width = 0);

std::string read_file(const std::string& path);

// The release of TensorRT that this program passes for: CAMSHAFT_TENSORRT_VERSION, if it is set.
struct Version {
  int major = 10, minor = 16, patch = 0;
};
Version reported_version();

}  // namespace camshaft::trtexec
