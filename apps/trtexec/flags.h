// The command line: `--name` or `--name=value`, with no abbreviations. A switch ignores its value.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace camshaft::trtexec {

struct Flag {
  std::string name, value;
};

class Flags {
 public:
  // Throws for a flag that is unknown, repeated or refused, and warns of one that has no effect.
  explicit Flags(std::span<const std::string> arguments);

  const std::vector<Flag>& in_order() const { return flags_; }
  bool has(std::string_view name) const;
  // Each of these throws if the flag is given with a value that does not fit.
  std::string text(std::string_view name) const;  // Empty if the flag is absent.
  int64_t integer(std::string_view name, int64_t absent, int64_t least, int64_t most = INT32_MAX) const;
  double real(std::string_view name, double absent, double least) const;
  std::string choice(std::string_view name,
                     std::initializer_list<std::string_view> choices) const;  // Absent: the first.
  // A list of name:value, as Flag{name, value}. The last colon of an entry ends its name.
  std::vector<Flag> pairs(std::string_view name) const;

 private:
  std::vector<Flag> flags_;
};

std::string help_text();

std::vector<std::string> split(std::string_view text, char separator);
double parse_real(const Flag& flag);
// A bare number is MiB. B, K, M and G, also with B or iB after them, are powers of 1024.
double parse_size_mib(const Flag& flag);
// One `*` in the pattern stands for any text.
bool matches(std::string_view pattern, std::string_view name);

}  // namespace camshaft::trtexec
