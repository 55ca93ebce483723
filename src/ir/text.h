// The graph as text, for people and for tests. One statement a line; # starts a comment.
//
//   symbol n 1:4:16                        # min:typical:max, or "inf". One that only an input names gets 1:4:16.
//   input x: f32[n,8,8,3], flag: bool[]    # Also: input x: f32[2] as "any name";  input s: i64[2] values=[h,w]
//   profile n 1:1:4                        # With none, the one profile is the symbols' own ranges.
//   w = random f32[4,3,3,3]                # Uniform and seeded by its name. Also: low=-1 high=1
//   b = constant f32[4] {0, 1, -2.5, inf}  # One value fills it.
//   c = conv x, w before=[1,1]             # Operators and attributes are named as in ops.h, in snake case.
//   d = add c, b                           # Scalar operations by their own names. They broadcast as NumPy does.
//   e = mul d, 0.5                         # A number takes its neighbour's type. Also: i32(3), true, false
//   h: f16 = cast e                        # A result's type may be given, with or without its shape.
//   r = reshape h shape=[n*64,4]           # Sizes may use + - * / % min(a,b) max(a,b); / rounds down.
//   values, places = sort r count=2
//   y = if flag {                          # Results whose shapes differ need their types and symbols=[...].
//     yield c
//   } {
//     yield d
//   }
//   z, sum = loop flag, c {
//     go: bool[] = parameter
//     ...
//     yield go_on, next
//   }
//   output y, r as "any name"
//
// A window's size defaults to its weights', strides and dilations to 1, and `before` to 0. Its output defaults to
// what fits with the extra attribute `after`, which defaults to `before`. A slice's starts and steps, and a pad's
// amounts, may be left out too. Each statement becomes a source node and a tensor name, called after its result.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "ir/graph.h"

namespace cam::ir {

struct PrintOptions {
  int64_t constant_elements = 16;  // A larger constant prints as `random`. Otherwise the text parses to an equal graph.
  bool origins = false;            // Names each node's sources in a comment.
};

std::string print(const Graph& graph, const PrintOptions& options = {});

// The graph is validated. Throws ErrorKind::kInvalidModel, naming the line.
Graph parse(std::string_view text);

}  // namespace cam::ir
