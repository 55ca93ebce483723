#include "flags.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <numeric>

#include "console.h"
#include "flag_table.h"

namespace camshaft::trtexec {
namespace {

std::string lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

size_t edit_distance(const std::string& a, const std::string& b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      diagonal = std::exchange(row[j], std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter == b[j - 1] ? 0 : 1)}));
    }
  }
  return row.back();
}

std::string suggestion(const std::string& unknown) {
  const std::string wanted = lower_case(unknown.substr(0, 64));
  std::string best;
  size_t least = std::max<size_t>(wanted.size() / 3, 1) + 1;
  for (const FlagGroup& group : flag_table()) {
    for (const std::string& name : split(group.names, ' ')) {
      const std::string candidate = lower_case(name);
      size_t distance = edit_distance(wanted, candidate);
      if (wanted.size() >= 4 && candidate.starts_with(wanted)) distance = std::min<size_t>(distance, 1);
      if (distance >= least) continue;
      least = distance;
      best = name;
    }
  }
  return best.empty() ? "--help lists the options." : "Did you mean --" + best + "?";
}

const FlagGroup* group_of(const std::string& name) {
  for (const FlagGroup& group : flag_table()) {
    const std::vector<std::string> names = split(group.names, ' ');
    if (std::ranges::find(names, name) != names.end()) return &group;
  }
  return nullptr;
}

[[noreturn]] void bad_value(const Flag& flag, const std::string& wanted) {
  refuse("--" + flag.name + " was given '" + flag.value + "'; it takes " + wanted);
}

}  // namespace

Flags::Flags(std::span<const std::string> arguments) {
  for (const std::string& argument : arguments) {
    const size_t equals = argument.find('=');
    const std::string spelt = argument == "-v" ? "--verbose" : argument.substr(0, equals);
    const size_t dashes = std::min(spelt.find_first_not_of('-'), spelt.size());
    Flag flag{spelt.substr(dashes), equals == std::string::npos ? "" : argument.substr(equals + 1)};
    const FlagGroup* group = dashes == 2 ? group_of(flag.name) : nullptr;
    const std::string unknown = "Unknown option: " + spelt + " " + flag.value + "\n";
    if (group == nullptr) refuse(unknown + (dashes == 0 ? "Write a value as --name=value." : suggestion(flag.name)));
    if (group->treatment == Treatment::kWorks && has(flag.name)) refuse(unknown + "It may be given only once.");
    if (group->treatment == Treatment::kRefused) refuse(spelt + " is not supported: " + std::string(group->text));
    if (group->treatment == Treatment::kNoticed) warn(spelt + " has no effect: " + std::string(group->text));
    if (!group->value.empty() && flag.value.empty()) {
      refuse(std::string(spelt).append(" needs a value: write ").append(spelt).append("=").append(group->value));
    }
    flags_.push_back(std::move(flag));
  }
}

bool Flags::has(std::string_view name) const { return std::ranges::find(flags_, name, &Flag::name) != flags_.end(); }

std::string Flags::text(std::string_view name) const {
  const auto found = std::ranges::find(flags_, name, &Flag::name);
  return found == flags_.end() ? "" : found->value;
}

int64_t Flags::integer(std::string_view name, int64_t absent, int64_t least, int64_t most) const {
  if (!has(name)) return absent;
  const Flag flag{std::string(name), text(name)};
  const char* last = flag.value.data() + flag.value.size();
  int64_t value = 0;
  const auto [end, code] = std::from_chars(flag.value.data(), last, value);
  if (code != std::errc() || end != last || value < least || value > most) {
    bad_value(flag, "a whole number from " + std::to_string(least) + " to " + std::to_string(most));
  }
  return value;
}

double Flags::real(std::string_view name, double absent, double least) const {
  if (!has(name)) return absent;
  const Flag flag{std::string(name), text(name)};
  const double value = parse_real(flag);
  if (value < least) bad_value(flag, "a number of at least " + fixed(least, 0));
  return value;
}

std::string Flags::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  if (!has(name)) return std::string(*choices.begin());
  std::string listed;
  for (const std::string_view choice : choices) {
    if (lower_case(text(name)) == lower_case(std::string(choice))) return std::string(choice);
    listed.append(listed.empty() ? "one of " : ", ").append(choice);
  }
  bad_value({std::string(name), text(name)}, listed);
}

std::vector<Flag> Flags::pairs(std::string_view name) const {
  std::vector<Flag> entries;
  for (const std::string& entry : split(text(name), ',')) {
    const size_t closing = entry.starts_with('\'') ? entry.find("':", 1) : std::string::npos;
    const size_t colon = closing == std::string::npos ? entry.rfind(':') : closing + 1;
    if (colon == std::string::npos) bad_value({std::string(name), entry}, "a list of name:value");
    entries.push_back({closing == std::string::npos ? entry.substr(0, colon) : entry.substr(1, closing - 1),
                       entry.substr(colon + 1)});
  }
  return entries;
}

std::string help_text() {
  std::string text = "trtexec, on camshaft " + std::string(version()) + ": builds an ONNX model and times it.\n";
  for (const FlagGroup& group : flag_table()) {
    text += "\n ";
    for (const std::string& name : split(group.names, ' ')) text += " --" + name;
    if (!group.value.empty()) text.append("=").append(group.value);
    text += "\n      ";
    if (group.treatment == Treatment::kNoticed) text += "No effect: ";
    if (group.treatment == Treatment::kRefused) text += "Not supported: ";
    text += group.text;
  }
  return text + "\n";
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  while (!text.empty()) {
    parts.emplace_back(text.substr(0, text.find(separator)));
    text.remove_prefix(std::min(parts.back().size() + 1, text.size()));
  }
  return parts;
}

double parse_real(const Flag& flag) {
  const char* last = flag.value.data() + flag.value.size();
  double value = 0;
  const auto [end, code] = std::from_chars(flag.value.data(), last, value);
  if (code != std::errc() || end != last || !std::isfinite(value)) bad_value(flag, "a number");
  return value;
}

double parse_size_mib(const Flag& flag) {
  const size_t digits = std::min(flag.value.find_first_not_of("0123456789."), flag.value.size());
  const std::string unit = digits == flag.value.size() ? "m" : lower_case(flag.value.substr(digits));
  const size_t power = std::string_view("bkmg").find(unit[0]);
  const bool is_known = unit.size() == 1 || (power > 0 && (unit.substr(1) == "b" || unit.substr(1) == "ib"));
  if (digits == 0 || power == std::string::npos || !is_known) bad_value(flag, "a size such as 1024, 512M or 2GiB");
  return parse_real({flag.name, flag.value.substr(0, digits)}) * std::pow(1024.0, static_cast<double>(power) - 2);
}

bool matches(std::string_view pattern, std::string_view name) {
  const size_t star = pattern.find('*');
  if (star == std::string::npos) return pattern == name;
  return name.size() + 1 >= pattern.size() && name.starts_with(pattern.substr(0, star)) &&
         name.ends_with(pattern.substr(star + 1));
}

}  // namespace camshaft::trtexec
