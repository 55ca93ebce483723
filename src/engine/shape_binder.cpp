#include "engine/shape_binder.h"

#include <algorithm>
#include <cmath>

#include "engine/shape_list.h"

namespace cam::engine {
namespace {

// Sizes are multiplied without checks from here on. No machine holds a tensor of this many elements.
constexpr double kMaxElements = 0x1p44;

ir::Range range_of(const ir::Dim& dim, const std::vector<ir::Symbol>& ranges) {
  const std::optional<ir::SymbolId> id = dim.as_symbol();
  return id ? ir::Range{ranges[*id].min, ranges[*id].max} : dim.range();
}

std::string range_text(ir::Range range) {
  if (range.min == range.max) return str("only {}", range.min);
  return range.max == ir::kUnbounded ? str("{} or more", range.min) : str("{} to {}", range.min, range.max);
}

}  // namespace

ShapeBinder::ShapeBinder(const Signature& signature)
    : signature_(signature), symbols_(signature.ranges(0).size()), sources_(symbols_.size()) {
  const int count = signature.input_count();
  given_.resize(2 * static_cast<size_t>(count));
  for (int input = 0; input < count; ++input) {
    given_[input] = {.input = input, .expected = signature.tensor(input).shape};
    given_[count + input] = {.input = input, .is_values = true};
    for (const ir::SymbolId id : signature.tensor(input).value_symbols) {
      // A wide stand-in, because a symbol that is pinned in every profile might turn into a constant.
      given_[count + input].expected.push_back(ir::Dim::symbol({.id = id, .name = signature.ranges(0)[id].name}));
    }
  }
}

void ShapeBinder::set_profile(int profile) {
  if (profile != kAnyProfile) signature_.ranges(profile);
  if (profile == chosen_) return;
  if (chosen_ != kAnyProfile || profile != profile_ || signature_.profile_count() > 1) {
    for (Given& given : given_) given.is_set = false;
  }
  chosen_ = profile;
  profile_ = std::max(profile, 0);
  is_stale_ = true;
}

void ShapeBinder::set_shape(int input, std::span<const int64_t> sizes) { set(given_[input], sizes); }

void ShapeBinder::set_values(int input, std::span<const int64_t> values) {
  set(given_[signature_.input_count() + input], values);
}

void ShapeBinder::set(Given& given, std::span<const int64_t> numbers) {
  if (given.is_set && std::ranges::equal(numbers, given.numbers)) return;
  const std::string& name = signature_.tensor(given.input).name;
  if (numbers.size() != given.expected.size()) {
    fail(ErrorKind::kInvalidArgument, "input '{}' has the shape [{}], with {} axes, but the model takes {}, with {}",
         name, join(numbers, ","), numbers.size(), given.expected, given.expected.size());
  }
  double count = 1;
  for (const int64_t number : numbers) count *= static_cast<double>(std::max<int64_t>(number, 1));
  if (count > kMaxElements)
    fail(ErrorKind::kInvalidArgument, "[{}] is too large for input '{}'", join(numbers, ","), name);
  for (int profile = 0; profile < signature_.profile_count(); ++profile) {
    if (!is_in_play(profile) || first_misfit(given, numbers, profile) >= 0) continue;
    given.numbers.assign(numbers.begin(), numbers.end());
    given.is_set = is_stale_ = true;
    return;
  }
  refuse(given, numbers);
}

int ShapeBinder::first_misfit(const Given& given, std::span<const int64_t> numbers, int profile) const {
  for (int place = 0; place < std::ssize(numbers); ++place) {
    const ir::Range range = range_of(given.expected[place], signature_.ranges(profile));
    if (numbers[place] < range.min || numbers[place] > range.max) return place;
  }
  return -1;
}

std::string ShapeBinder::describe(const Source& source, int64_t number) const {
  const std::string& name = signature_.tensor(source.given->input).name;
  if (source.given->is_values) return str("input '{}' has the value {} at element {}", name, number, source.place);
  return str("input '{}' has size {} on axis {}", name, number, source.place);
}

void ShapeBinder::refuse(const Given& given, std::span<const int64_t> numbers) const {
  const int first = std::max(chosen_, 0);
  const int place = first_misfit(given, numbers, first);
  const int64_t number = numbers[place];
  const std::string found = describe({&given, place}, number);
  if (number < 0 && !given.is_values) fail(ErrorKind::kInvalidArgument, "{}; a run needs real sizes", found);

  std::vector<std::string> allowed;
  for (int profile = 0; profile < signature_.profile_count(); ++profile) {
    if (!is_in_play(profile)) continue;
    const std::string where = signature_.profile_count() > 1 ? str(" in profile {}", profile) : "";
    allowed.push_back(range_text(range_of(given.expected[place], signature_.ranges(profile))) + where);
  }
  const std::string entry = shape_entry(signature_.tensor(given.input).name, numbers);
  const ir::Range range = range_of(given.expected[place], signature_.ranges(first));
  std::string cure = str("Rebuild with --{}-shapes {}", number < range.min ? "min" : "max", entry);
  if (given.expected[place].is_constant()) {
    cure = place == 0 && number > 0 ? str("Rebuild with --max-batch {}, or with --max-shapes {}", number, entry)
                                    : str("If the model's axis is dynamic, r{}", cure.substr(1));
  }
  fail(ErrorKind::kInvalidArgument, "{}, but the plan takes {} there ([{}] against {}). {}", found,
       join(allowed, " and "), join(numbers, ","), given.expected, cure);
}

int ShapeBinder::pick_profile() const {
  if (chosen_ != kAnyProfile || signature_.profile_count() == 1) return profile_;
  int best = -1;
  double best_distance = 0;
  for (int profile = 0; profile < signature_.profile_count(); ++profile) {
    double distance = 0;
    for (const Given& given : given_) {
      if (!given.is_set) continue;
      if (first_misfit(given, given.numbers, profile) >= 0) distance = HUGE_VAL;
      for (size_t place = 0; place < given.numbers.size(); ++place) {
        const std::optional<ir::SymbolId> id = given.expected[place].as_symbol();
        if (!id) continue;
        const auto scale = [](int64_t size) { return std::log1p(std::abs(static_cast<double>(size))); };
        distance += std::abs(scale(given.numbers[place]) - scale(signature_.ranges(profile)[*id].typical));
      }
    }
    if (distance == HUGE_VAL || (best >= 0 && distance >= best_distance)) continue;
    best = profile;
    best_distance = distance;
  }
  if (best >= 0) return best;
  std::vector<std::string> entries;
  for (const Given& given : given_) {
    if (given.is_set) entries.push_back(shape_entry(signature_.tensor(given.input).name, given.numbers));
  }
  fail(ErrorKind::kInvalidArgument,
       "no one profile takes all of {}; rebuild with --min-shapes and --max-shapes that do", join(entries, ","));
}

void ShapeBinder::bind() {
  if (!is_stale_) return;
  profile_ = pick_profile();
  const std::vector<ir::Symbol>& ranges = signature_.ranges(profile_);
  std::ranges::fill(sources_, Source{});
  for (const ir::Symbol& symbol : ranges)
    symbols_[symbol.id] = std::max<int64_t>(symbol.min, std::min<int64_t>(symbol.max, 0));
  for (const Given& given : given_) {
    for (int place = 0; given.is_set && place < std::ssize(given.numbers); ++place) {
      const std::optional<ir::SymbolId> id = given.expected[place].as_symbol();
      if (!id) continue;
      if (sources_[*id].given != nullptr && symbols_[*id] != given.numbers[place]) {
        fail(ErrorKind::kInvalidArgument,
             "{}, but {}; the plan takes them as one size ('{}'), so they must be equal. If one is meant to be "
             "broadcast, build with that axis at 1 in --opt-shapes",
             describe(sources_[*id], symbols_[*id]), describe({&given, place}, given.numbers[place]), ranges[*id].name);
      }
      sources_[*id] = {&given, place};
      symbols_[*id] = given.numbers[place];
    }
  }
  const auto varies = [&](const ir::Dim& dim) { return range_of(dim, ranges).min != range_of(dim, ranges).max; };
  const auto unset = std::ranges::find_if(
      given_, [&](const Given& given) { return !given.is_set && std::ranges::any_of(given.expected, varies); });
  unset_input_ = unset == given_.end() ? -1 : unset->input;
  is_stale_ = false;
}

void ShapeBinder::require_complete() const {
  if (is_complete()) return;
  const TensorInfo& info = signature_.tensor(unset_input_);
  fail(ErrorKind::kInvalidArgument, "input '{}' is dynamic ({}), and has not been set; set its {} before the run",
       info.name, info.shape, info.value_symbols.empty() ? "shape" : "address");
}

ir::Dim ShapeBinder::known_part(const ir::Dim& dim) const {
  return dim.substitute([&](const ir::Atom& atom) -> std::optional<ir::Dim> {
    if (atom.kind != ir::Atom::Kind::kSymbol) return {};
    const ir::Symbol& symbol = signature_.ranges(profile_)[atom.symbol.id];
    if (sources_[symbol.id].given != nullptr || symbol.min == symbol.max) return symbols_[symbol.id];
    return ir::Dim::symbol(symbol);
  });
}

}  // namespace cam::engine
