// Every flag that trtexec has had from version 7 to 11, and what becomes of it here.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace camshaft::trtexec {

enum class Treatment : uint8_t {
  kWorks,
  kRepeats,  // It works, and may be given more than once.
  kNoticed,  // It has no meaning here, and the run goes on.
  kRefused,  // Going on without it would give the user something other than what was asked for.
};

struct FlagGroup {
  Treatment treatment;
  std::string_view names;  // Separated by spaces.
  std::string_view value;  // For the help; empty for a switch.
  std::string_view text;   // The help, or the reason.
};

std::span<const FlagGroup> flag_table();

}  // namespace camshaft::trtexec
