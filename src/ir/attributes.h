// Every operator as a list of named values of a few generic kinds. The text form, the plan file, hashing and
// substitution are all written against this one table, so a new attribute reaches them all at once.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/ops.h"

namespace cam::ir {

// Only the member that `kind` names is meaningful. A bool is an integer, and an enum is its name as text.
struct Attribute {
  enum class Kind : uint8_t { kInteger, kReal, kText, kIntegers, kDim, kDims, kTensor };

  std::string name;
  Kind kind = Kind::kInteger;
  int64_t integer = 0;
  double real = 0;
  std::string text;
  Sizes integers;
  Dim dim;
  Shape dims;
  Tensor tensor;

  bool operator==(const Attribute& other) const;
};

using Attributes = std::vector<Attribute>;

// All of them, in a fixed order. Plan files hold these names and those of the enums, so they never change.
Attributes attributes_of(const Op& op);

// The inverse. An attribute that is left out has its default. Throws ErrorKind::kInvalidModel for one that is unknown,
// of the wrong kind or out of its type's range; whether the operator fits its operands is for validate() to say.
Op make_op(OpKind kind, const Attributes& attributes);

// All that an attribute which is an enum may hold; empty for any other.
std::vector<std::string_view> choices_of(OpKind kind, std::string_view attribute);

std::optional<OpKind> parse_op_kind(std::string_view name);

bool operator==(const Op& a, const Op& b);
// It reads only the start of a large tensor.
uint64_t hash_of(const Op& op);

Op map_dims(const Op& op, const std::function<Dim(const Dim&)>& map);
void for_each_dim(const Op& op, const std::function<void(const Dim&)>& visit);

}  // namespace cam::ir
