// For tests of error messages.
#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <string_view>

#include "base/error.h"

namespace cam::test {

// EXPECT_TRUE(fails_with([&] { ... }, {"each", "of these words"}))
template <class Body>
testing::AssertionResult fails_with(const Body& body, std::initializer_list<std::string_view> words) {
  try {
    body();
  } catch (const Error& error) {
    for (const std::string_view word : words) {
      if (std::string_view(error.what()).find(word) != std::string_view::npos) continue;
      return testing::AssertionFailure() << "'" << word << "' is not in: " << error.what();
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "it did not fail";
}

}  // namespace cam::test
