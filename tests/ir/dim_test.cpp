#include "ir/dim.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "base/error.h"

namespace cam::ir {
namespace {

Dim symbol(SymbolId id, const char* name, int64_t min, int64_t max) { return Dim::symbol({id, name, min, min, max}); }

class DimTest : public testing::Test {
 protected:
  const Dim n = symbol(0, "n", 1, kUnbounded);
  const Dim h = symbol(1, "h", 1, 512);
  const Dim w = symbol(2, "w", 0, 512);
};

#define EXPECT_DIM(dim, text) EXPECT_EQ(to_string(dim), text)

TEST_F(DimTest, IsCanonical) {
  EXPECT_TRUE((n + h) * (n - h) == n * n - h * h);
  EXPECT_TRUE(floor_div(h - 1, 2) + 1 == ceil_div(h, 2));
  EXPECT_TRUE(min(h, w) == min(w, h));
  EXPECT_DIM(2 * n * h - floor_div(h + 1, 2) - 3, "2*n*h-((h+1)/2)-3");
}

TEST_F(DimTest, DividesExactly) {
  EXPECT_DIM(floor_div(n * h * 768, h * 12), "64*n");
  EXPECT_DIM(floor_div(n * (h + 2) * (w + 1), (h + 2) * n), "w+1");
  EXPECT_FALSE(exact_div(n * h + 1, h));
  EXPECT_FALSE(exact_div(n, 0));
}

TEST_F(DimTest, SplitsAJoinedIndex) {
  for (const Dim& width : {Dim(7), w, w + 2, ceil_div(w, 2), 3 * w}) {
    const Dim i = Dim::variable(0, n);
    const Dim j = Dim::variable(1, h);
    const Dim k = Dim::variable(2, width);
    const Dim flat = (i * h + j) * width + k;
    EXPECT_DIM(floor_div(flat, h * width), "i0");
    EXPECT_DIM(mod(floor_div(flat, width), h), "i1");
    EXPECT_DIM(mod(flat, width), "i2");
    EXPECT_DIM(floor_div(width - 1 - k, width), "0");
  }
}

TEST_F(DimTest, JoinsASplitIndex) {
  const Dim i = Dim::variable(0, n * h * w);
  EXPECT_DIM((floor_div(i, h * w) * h + mod(floor_div(i, w), h)) * w + mod(i, w), "i0");
  EXPECT_DIM(floor_div(mod(i, w), w), "0");
  EXPECT_DIM(floor_div(i, n * h * w), "0");
}

TEST_F(DimTest, DropsCommonFactorsAndMergesDivisions) {
  const Dim v = Dim::variable(0, n);
  const Dim lane = Dim::variable(1, 8);
  EXPECT_DIM(floor_div(8 * v + lane, 64), "i0/8");
  EXPECT_DIM(floor_div(floor_div(v, 4), 3), "i0/12");
  EXPECT_DIM(ceil_div(ceil_div(h, 2), 2), "(h+3)/4");
  EXPECT_DIM(*stride_of(mod(8 * v + lane, 64) * h, 1), "h");
  EXPECT_FALSE(stride_of(floor_div(v, 3), 0));
}

TEST_F(DimTest, KnowsTheRangeOfRemainders) {
  const Dim v = Dim::variable(0, n);
  const Range range = (8 * mod(floor_div(v, 4), 3) + mod(v, 4)).range();
  EXPECT_EQ(range.min, 0);
  EXPECT_EQ(range.max, 19);
  EXPECT_EQ(mod(floor_div(v, 4) + 3, 7).range().max, 6);
  EXPECT_EQ(mod(v, h).range().max, 511);
}

TEST_F(DimTest, ResolvesExtremes) {
  EXPECT_DIM(min(h, 512), "h");
  EXPECT_DIM(max(h, 1), "h");
  EXPECT_DIM(min(INT64_MAX, n), "n");
  EXPECT_DIM(max(INT64_MIN, -n), "-n");
  EXPECT_DIM(min(n * h, n), "n");
  EXPECT_DIM(min(min(n, h), h), to_string(min(n, h)));
  EXPECT_DIM(min(floor_div(n, 2), n), "n/2");
  EXPECT_DIM(max(ceil_div(n, 8) * 8, n), "8*((n+7)/8)");
  EXPECT_DIM(min(n, 512), "min(n,512)");
}

TEST_F(DimTest, KeepsAPinnedSymbolButNotAVariableOfExtentOne) {
  EXPECT_EQ(symbol(3, "p", 4, 4).as_symbol(), 3);
  EXPECT_TRUE(Dim::variable(0, 1).is(0));
}

TEST_F(DimTest, RefusesOverflow) {
  EXPECT_THROW(Dim(INT64_MAX) + 1, Error);
  EXPECT_THROW(n * INT64_MAX * 2, Error);
  EXPECT_THROW((n * n).evaluate(Bindings{int64_t{1} << 40}), Error);
  EXPECT_EQ((n * n).range().max, kUnbounded);
}

// An expression beside its plain value at each of several points.
struct Sample {
  Dim dim;
  std::vector<int64_t> values;
};

Sample combine(int choice, const Sample& a, const Sample& b) {
  const auto quotient = [](int64_t x, int64_t y) {
    return static_cast<int64_t>(std::floor(static_cast<double>(x) / static_cast<double>(y)));
  };
  const auto zip = [&](const Dim& dim, const auto& operation) {
    Sample result{dim, {}};
    std::ranges::transform(a.values, b.values, std::back_inserter(result.values), operation);
    return result;
  };
  switch (choice) {
    case 0: return zip(a.dim + b.dim, std::plus());
    case 1: return zip(a.dim - b.dim, std::minus());
    case 2: return zip(a.dim * b.dim, std::multiplies());
    case 3: return zip(min(a.dim, b.dim), [](int64_t x, int64_t y) { return std::min(x, y); });
    case 4: return zip(max(a.dim, b.dim), [](int64_t x, int64_t y) { return std::max(x, y); });
    case 5: return zip(floor_div(a.dim, b.dim), quotient);
    case 6: return zip(ceil_div(a.dim, b.dim), [&](int64_t x, int64_t y) { return -quotient(-x, y); });
    default: return zip(mod(a.dim, b.dim), [&](int64_t x, int64_t y) { return x - y * quotient(x, y); });
  }
}

TEST(DimProperty, AgreesWithPlainIntegers) {
  constexpr int kPoints = 24;
  std::mt19937 random(1);
  const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % end); };
  const Dim a = symbol(0, "a", 1, 6);
  const Dim b = symbol(1, "b", 1, kUnbounded);
  const Dim c = symbol(2, "c", -3, 4);
  const Shape extents{a, 4, a * b + 1, 24};
  for (int round = 0; round < 400; ++round) {
    std::vector<Bindings> symbols(kPoints);
    std::vector<Bindings> variables(kPoints);
    for (int p = 0; p < kPoints; ++p) {
      symbols[p] = {1 + below(6), 1 + below(5), below(8) - 3};
      for (const Dim& extent : extents) variables[p].push_back(below(extent.evaluate(symbols[p])));
    }
    std::vector<Sample> pool;
    Shape leaves{a, b, c, 1, 2, 3, 4, 8, 12, -2};
    for (int k = 0; k < 4; ++k) leaves.push_back(Dim::variable(k, extents[k]));
    for (const Dim& leaf : leaves) {
      pool.push_back({leaf, {}});
      for (int p = 0; p < kPoints; ++p) pool.back().values.push_back(leaf.evaluate(symbols[p], variables[p]));
    }
    for (int step = 0; step < 24; ++step) {
      const Sample left = pool[pool.size() - 1 - below(8)];
      const Sample right = pool[below(std::ssize(pool))];
      const int choice = static_cast<int>(below(9));
      if (choice >= 5 && std::ranges::count(right.values, 0) > 0) continue;
      const Sample result = combine(choice, left, right);
      const Range range = result.dim.range();
      const int64_t multiple = std::max<int64_t>(result.dim.known_multiple(), 1);
      const bool ordered = provably_less_equal(result.dim, right.dim);
      for (int p = 0; p < kPoints; ++p) {
        const int64_t value = result.values[p];
        ASSERT_TRUE(result.dim.evaluate(symbols[p], variables[p]) == value && range.min <= value &&
                    value <= range.max && value % multiple == 0 && (!ordered || value <= right.values[p]))
            << str("operation {} of {} and {} gave {}", choice, left.dim, right.dim, result.dim);
      }
      if (std::ranges::all_of(result.values, [](int64_t value) { return std::abs(value) < 2000; })) {
        pool.push_back(result);
      }
    }
  }
}

}  // namespace
}  // namespace cam::ir
