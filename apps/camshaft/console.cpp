#define FMT_HEADER_ONLY
#include "console.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "wording/wording.h"

namespace cli {
namespace {

bool is_bar_showing = false;

void erase_bar() {
  if (std::exchange(is_bar_showing, false)) std::fputs("\r\x1b[K", stderr);
}

size_t width_of(std::string_view cell) {
  return std::ranges::count_if(cell, [](char c) { return (c & 0xC0) != 0x80; });
}

}  // namespace

std::string format_packed(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

void print_line(std::string_view line) {
  erase_bar();
  std::puts(wording::printable(line).c_str());
}

void print_message(std::string_view message) {
  erase_bar();
  std::puts(wording::message_for(wording::Reader::kCommand, message).c_str());
}

void tell(std::string_view kind, std::string_view message) {
  erase_bar();
  std::fputs(text("{}: {}\n", kind, wording::message_for(wording::Reader::kCommand, message)).c_str(), stderr);
}

void show_progress(std::string_view phase, int64_t done, int64_t total, bool always) {
  constexpr int64_t kBarWidth = 30;
  static std::string latest_phase;
  const bool is_new = std::exchange(latest_phase, phase) != phase;
  if (isatty(STDERR_FILENO) == 0) {
    if (always && is_new) std::fputs(text("{}...\n", phase).c_str(), stderr);
    return;
  }
  if (done >= total) return erase_bar();
  const int64_t filled = std::clamp<int64_t>(kBarWidth * done / std::max<int64_t>(total, 1), 0, kBarWidth);
  const std::string counts = total > 1 ? text(" {}/{}", done, total) : "";
  std::fputs(text("\r\x1b[K{:<24} [{:<{}}]{}", phase, std::string(filled, '#'), kBarWidth, counts).c_str(), stderr);
  is_bar_showing = true;
}

void print_table(const std::vector<Row>& rows, std::string_view alignments) {
  std::vector<size_t> widths(alignments.size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width_of(wording::printable(row[i])));
  }
  for (const Row& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string cell = wording::printable(row[i]);
      const std::string padding(widths[i] - width_of(cell), ' ');
      line += "  " + (alignments[i] == 'r' ? padding + cell : cell + padding);
    }
    print_line(line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

std::string joined(const std::vector<std::string>& items, std::string_view separator) {
  std::string result;
  for (size_t i = 0; i < items.size(); ++i) result.append(i > 0 ? separator : "").append(items[i]);
  return result;
}

std::string bytes_text(int64_t bytes) {
  const auto size = static_cast<double>(bytes);
  if (std::abs(size) >= 1e9) return text("{:.2f} GB", size / 1e9);
  if (std::abs(size) >= 1e6) return text("{:.1f} MB", size / 1e6);
  return std::abs(size) >= 1e3 ? text("{:.1f} kB", size / 1e3) : text("{} B", bytes);
}

}  // namespace cli
