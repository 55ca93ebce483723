// Text formatting. Only fmt's light header is visible here; its engine is compiled once, in format.cpp.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace cam {
namespace detail {

template <class T>
concept HasToString = !std::is_arithmetic_v<T> && requires(const T& value) {
  to_string(value);
};

template <class T>
decltype(auto) printable(const T& value) {
  if constexpr (HasToString<T>) {
    return to_string(value);
  } else {
    return (value);
  }
}

template <class T>
using Printable = decltype(printable(std::declval<const T&>()));

std::string format_packed(fmt::string_view pattern, fmt::format_args arguments);

template <class... Args>
std::string format_printable(fmt::string_view pattern, const Args&... arguments) {
  return format_packed(pattern, fmt::make_format_args(arguments...));
}

}  // namespace detail

// A pattern that is checked against its arguments at compile time.
template <class... Args>
using Pattern = fmt::format_string<detail::Printable<Args>...>;

// fmt::format, which also prints any type that has a to_string() in its namespace.
template <class... Args>
std::string str(Pattern<Args...> pattern, const Args&... arguments) {
  return detail::format_printable(pattern, detail::printable(arguments)...);
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!std::exchange(first, false)) text += separator;
    text += str("{}", item);
  }
  return text;
}

}  // namespace cam
