// What the files that implement Dim share: its representation, and polynomial division.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "ir/dim.h"

namespace cam::ir {

using AtomPointer = std::shared_ptr<const Atom>;

// Facts about an expression tree that would otherwise need a walk.
struct DimSummary {
  uint64_t variables = 0;  // Bit k: uses variable k. The last bit stands for all from 63 up.
  int64_t size = 0;        // Atoms in the tree, counting repeats: the cost of evaluating it.
  int depth = 0;
};

struct Dim::Terms {
  std::vector<Term> terms;  // Highest degree first, then by atom; so the first is the leading term for division.
  uint64_t hash = 0;
  DimSummary summary;
};

struct DimAlgebra {
  static Dim sum(std::vector<Term> terms, int64_t constant);  // Factors are sorted; terms need not be.
  static Dim with_constant(const Dim& dim, int64_t constant);
  static DimSummary summary(const Dim& dim) { return dim.terms_ ? dim.terms_->summary : DimSummary{}; }
};

// An atom exactly as given, with no simplification.
Dim compound_atom(Atom::Kind kind, const Dim& left, const Dim& right, Range range);
const DimSummary& summary_of(const Atom& atom);
int compare(const Atom& a, const Atom& b);

struct Division {
  Dim quotient, remainder;
};

// dividend = quotient * divisor + remainder, where the quotient takes the parts that divide exactly.
Division divide_terms(const Dim& dividend, const Dim& divisor);
// The greatest monomial that divides both.
Dim common_factor(const Term& a, const Dim& b);

Range quotient_range(Range dividend, Range divisor);
bool provably_not_negative(const Dim& dim);

// Rounds down. Division by zero gives zero.
int64_t floor_quotient(int64_t a, int64_t b);

}  // namespace cam::ir
