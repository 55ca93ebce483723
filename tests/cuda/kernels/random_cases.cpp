// Seeded rows with sizes and layouts that nobody chose. CAMSHAFT_TEST_SEEDS=FIRST:COUNT picks other seeds.
#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <random>

#include "base/format.h"
#include "cuda/kernels/cases.h"

namespace cam::test {
namespace {

class Dice {
 public:
  explicit Dice(int seed) : engine_(seed) {}

  int below(int count) { return static_cast<int>(engine_() % count); }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(static_cast<int>(choices.size()))];
  }
  int size() { return pick({1, 2, 3, 4, 7, 8, 12, 16, 24, 33}); }
  std::string_view type() { return pick<std::string_view>({"f16", "f16", "f32"}); }
  std::vector<int> order(int rank) {
    std::vector<int> axes(rank);
    std::iota(axes.begin(), axes.end(), 0);
    for (int axis = rank - 1; axis > 0; --axis) std::swap(axes[axis], axes[below(axis + 1)]);
    return axes;
  }

 private:
  std::mt19937 engine_;
};

// Defines t, of rank 4, from a padded and transposed input.
std::string scrambled_input(Dice& dice) {
  const std::string_view type = dice.type();
  const Sizes sizes{dice.size(), dice.size(), dice.size()};
  const Sizes pads{0, dice.pick({0, 0, 1}), 0, dice.pick({0, 0, 4})};
  return str("symbol n 1:5:9; input x: {}[n,{}]; p = pad x, 0.5 before=[{}]; t = transpose p order=[{}];", type,
             join(sizes, ","), join(pads, ","), join(dice.order(4), ","));
}

std::string random_copy(Dice& dice) { return scrambled_input(dice) + "y = exp t; output y"; }

std::string random_reduction(Dice& dice) {
  const std::string start = scrambled_input(dice);
  std::vector<int> axes = dice.order(4);
  axes.resize(1 + dice.below(3));
  std::ranges::sort(axes);
  const auto step = dice.pick<std::string_view>({"normalize t epsilon=0.1", "reduce t", "reduce t reduction=arg_max"});
  return str("{}y = {} axes=[{}]; output y", start, step, join(axes, ","));
}

std::string random_window(Dice& dice) {
  const std::string_view type = dice.type();
  const int depth = 8 * (1 + dice.below(6));
  const int channels = dice.pick({6, 8, 24, 40, 64});
  const Sizes pixels{5 + dice.below(14), 5 + dice.below(14)};
  const Sizes size{1 + dice.below(3), 1 + dice.below(5)};
  const Sizes strides{1 + dice.below(2), 1 + dice.below(3)};
  const Sizes before{dice.below(3), dice.below(3)};
  return str(
      "symbol n 1:1:9; input x: {0}[n,{1},{2}]; w = random {0}[{3},1,1,{2}]; c = conv x, w; e = relu c; v = random "
      "{0}[{3},{4},1];"
      "y = conv e, v groups={3} strides=[{5}] before=[{6}] dilations=[{7},1]; output y",
      type, join(pixels, ","), depth, channels, join(size, ","), join(strides, ","), join(before, ","),
      1 + dice.below(2));
}

// Any rank, grouping and direction, with a batch and a first axis that vary.
std::string random_convolution(Dice& dice) {
  const int rank = dice.pick({1, 2, 2, 2, 3});
  const bool transposed = dice.below(4) == 0;
  const int groups = dice.pick({1, 1, 1, 2, 3, 8});
  const int inputs = dice.pick({2, 3, 4, 8, 18, 24, 32, 40, 64});
  const int outputs = groups * dice.pick({1, 4, 8, 9, 24, 32});
  std::vector<std::string> pixels;
  Sizes size;
  Sizes strides;
  Sizes dilations;
  Sizes before;
  for (int axis = 0; axis < rank; ++axis) {
    pixels.push_back(axis == 0 ? "s" : str("{}", 7 + dice.below(rank == 3 ? 2 : 12)));
    size.push_back(1 + dice.below(rank == 3 ? 3 : 4));
    strides.push_back(dice.pick({1, 1, 1, 2, transposed ? 2 : 1, 3}));
    dilations.push_back(dice.pick({1, 1, 1, 1, 2}));
    before.push_back(dice.below(3));
  }
  return str(
      "symbol n 1:2:9; symbol s 7:9:40; input x: {0}[n,{1},{2}]; w = random {0}[{3},{4},{5}]; b = random {0}[{3}];"
      "c = conv x, w groups={6} transposed={7} strides=[{8}] dilations=[{9}] before=[{10}]; y = add c, b; output y",
      dice.type(), join(pixels, ","), groups * inputs, outputs, join(size, ","), inputs, groups, transposed,
      join(strides, ","), join(dilations, ","), join(before, ","));
}

}  // namespace

KernelCases random_cases() {
  const char* setting = std::getenv("CAMSHAFT_TEST_SEEDS");
  const std::string seeds = setting != nullptr ? setting : "0:8";
  const int first = std::stoi(seeds);
  const int count = std::stoi(seeds.substr(seeds.find(':') + 1));
  KernelCases cases;
  for (int seed = first; seed < first + count; ++seed) {
    Dice dice(seed);
    cases.push_back({.name = str("random_copy_{}", seed), .graph = random_copy(dice), .shapes = {{{"n", 8}}}});
    cases.push_back({.name = str("random_reduction_{}", seed),
                     .graph = random_reduction(dice),
                     .shapes = {{{"n", 1}}, {{"n", 9}}}});
    cases.push_back({.name = str("random_window_{}", seed), .graph = random_window(dice), .shapes = {{{"n", 2}}}});
    cases.push_back({.name = str("random_convolution_{}", seed),
                     .graph = random_convolution(dice),
                     .shapes = {{{"n", 1}, {"s", 18}}},
                     .tolerance = 4e-3,
                     .quick = seed < 4});
  }
  return cases;
}

}  // namespace cam::test
