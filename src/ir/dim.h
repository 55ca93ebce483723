// Symbolic integers: sizes, strides and element offsets.
//
// A Dim is a polynomial with integer coefficients over atoms, in a canonical form, so == means "provably equal".
// Atoms carry their own ranges, which is why simplification needs no context.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace cam::ir {

// The upper end of a symbol that has no stated maximum. Range arithmetic saturates here and at its negative.
constexpr int64_t kUnbounded = INT64_MAX;

using SymbolId = int32_t;

// A number that is fixed during a run, or during one iteration of a Loop.
struct Symbol {
  SymbolId id = 0;  // Its place in Graph::symbols and in Bindings.
  std::string name;
  int64_t min = 0;
  int64_t typical = 1;  // The value to tune for.
  int64_t max = kUnbounded;
};

using Bindings = std::vector<int64_t>;  // A value for each symbol, by id.

struct Range {
  int64_t min = 0;
  int64_t max = 0;
};

struct Atom;
struct Term;

class Dim {
 public:
  Dim() = default;
  Dim(int64_t value) : constant_(value) {}  // NOLINT(google-explicit-constructor): sizes mix freely with integers.
  static Dim symbol(const Symbol& symbol);
  // Variable number `id` of a region, which takes the values 0 to extent - 1. Graphs hold none.
  static Dim variable(int id, const Dim& extent);

  bool is_constant() const { return !terms_; }
  bool is(int64_t value) const { return is_constant() && constant_ == value; }
  int64_t value() const;                      // Requires is_constant().
  std::optional<SymbolId> as_symbol() const;  // If it is one symbol and nothing else.

  // The Dim is constant_term() plus the sum of terms().
  int64_t constant_term() const { return constant_; }
  std::span<const Term> terms() const;

  Range range() const;
  int64_t typical() const;  // With every symbol at its typical value. Requires that there are no variables.
  // Allocates nothing. Division by zero gives zero.
  int64_t evaluate(std::span<const int64_t> symbols, std::span<const int64_t> variables = {}) const;

  bool has_variables() const;
  bool uses_variable(int id) const;
  bool uses_symbol(SymbolId id) const;
  // The largest integer known to divide it; 0 for zero itself.
  int64_t known_multiple() const;

  // Replaces each symbol or variable for which `replacement` returns a value, and simplifies again.
  Dim substitute(const std::function<std::optional<Dim>(const Atom&)>& replacement) const;
  Dim with_variable(int id, const Dim& replacement) const;

  uint64_t hash() const;
  bool operator==(const Dim& other) const;

 private:
  friend struct DimAlgebra;
  struct Terms;
  int64_t constant_ = 0;
  std::shared_ptr<const Terms> terms_;
};

struct Atom {
  enum class Kind { kSymbol, kVariable, kFloorDiv, kMin, kMax };
  Kind kind = Kind::kSymbol;
  Symbol symbol;     // kSymbol.
  int variable = 0;  // kVariable, whose extent is `left`.
  Dim left, right;   // kFloorDiv, kMin and kMax.
  Range range;
  uint64_t hash = 0;
};

struct Term {
  int64_t coefficient = 1;
  std::vector<std::shared_ptr<const Atom>> factors;  // Never empty. A power repeats its atom.
};

Dim as_dim(const std::shared_ptr<const Atom>& atom);

Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim operator-(const Dim& a);
Dim operator*(const Dim& a, const Dim& b);
Dim floor_div(const Dim& a, const Dim& b);
Dim ceil_div(const Dim& a, const Dim& b);
// a - b * floor_div(a, b), so that splitting an index and joining it again cancels.
Dim mod(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);

// a / b, if b divides a as a polynomial.
std::optional<Dim> exact_div(const Dim& a, const Dim& b);
bool provably_less_equal(const Dim& a, const Dim& b);
// The s for which `dim` is s * variable + (something free of that variable), where s is free of all variables.
std::optional<Dim> stride_of(const Dim& dim, int variable);

// Symbols print by name and variables as i0, i1, ...
std::string to_string(const Dim& dim);

using Shape = std::vector<Dim>;

Shape to_shape(const Sizes& sizes);
Dim element_count(const Shape& shape);
Shape dense_strides(const Shape& shape);
bool is_static(const Shape& shape);
Sizes evaluate(const Shape& shape, std::span<const int64_t> symbols);
std::string to_string(const Shape& shape);  // "[batch,3,224,224]"

}  // namespace cam::ir
