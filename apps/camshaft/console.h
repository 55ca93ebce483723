// Text for people. Results go to standard output, messages and progress to standard error. Control characters in
// either are escaped, since a model's names may hold anything.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace cli {

std::string format_packed(fmt::string_view pattern, fmt::format_args arguments);

template <class... Args>
std::string text(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  return format_packed(pattern, fmt::make_format_args(arguments...));
}

void print_line(std::string_view line = "");

template <class... Args>
void print(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  print_line(text(pattern, arguments...));
}

// One of the library's, which may take several lines.
void print_message(std::string_view message);

// "kind: message".
void tell(std::string_view kind, std::string_view message);

// A bar on a terminal; elsewhere, if `always`, a line for each phase.
void show_progress(std::string_view phase, int64_t done, int64_t total, bool always);

using Row = std::vector<std::string>;

// `alignments` has 'l' or 'r' for each column.
void print_table(const std::vector<Row>& rows, std::string_view alignments);

std::string joined(const std::vector<std::string>& items, std::string_view separator = ", ");
std::string bytes_text(int64_t bytes);  // "48.9 MB"

}  // namespace cli
