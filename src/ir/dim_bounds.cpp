// What is known about a Dim's value: its numeric range, and proofs of order from the bounds of its atoms.
#include <algorithm>
#include <utility>

#include "base/error.h"
#include "ir/dim.h"
#include "ir/dim_algebra.h"

namespace cam::ir {
namespace {

constexpr Range kAnything{-kUnbounded, kUnbounded};

// A proof that needs more steps than this is given up.
constexpr int kProofSteps = 96;

int64_t saturated_sum(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) return a < 0 ? -kUnbounded : kUnbounded;
  return std::max(sum, -kUnbounded);
}

int64_t saturated_product(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) return (a < 0) != (b < 0) ? -kUnbounded : kUnbounded;
  return std::max(product, -kUnbounded);
}

Range operator+(Range a, Range b) {
  return {std::min(a.min, b.min) <= -kUnbounded ? -kUnbounded : saturated_sum(a.min, b.min),
          std::max(a.max, b.max) == kUnbounded ? kUnbounded : saturated_sum(a.max, b.max)};
}

Range operator*(Range a, Range b) {
  const auto [low, high] = std::minmax({saturated_product(a.min, b.min), saturated_product(a.min, b.max),
                                        saturated_product(a.max, b.min), saturated_product(a.max, b.max)});
  return {low, high};
}

// Treats the atoms as independent.
Range plain_range(const Dim& dim) {
  Range total{dim.constant_term(), dim.constant_term()};
  for (const Term& term : dim.terms()) {
    Range product{term.coefficient, term.coefficient};
    for (const AtomPointer& atom : term.factors) product = product * atom->range;
    total = total + product;
  }
  return total;
}

// Outer atoms come before those inside them, and coarse quotients before fine ones.
bool is_eliminated_before(const AtomPointer& a, const AtomPointer& b) {
  const auto key = [](const Atom& atom) {
    return std::tuple(summary_of(atom).variables != 0, summary_of(atom).depth, DimAlgebra::summary(atom.right).size,
                      plain_range(atom.right).max);
  };
  return key(*a) > key(*b);
}

std::vector<AtomPointer> quotients_in(const Dim& dim) {
  std::vector<AtomPointer> quotients;
  for (const Term& term : dim.terms()) {
    for (const AtomPointer& atom : term.factors) {
      if (atom->kind == Atom::Kind::kFloorDiv && plain_range(atom->right).min >= 0) quotients.push_back(atom);
    }
  }
  std::ranges::stable_sort(quotients, is_eliminated_before);
  return quotients;
}

// scale * mod(something, modulus) + rest
struct Remainder {
  Dim scale, modulus, rest;
};

// Recovers a mod() from the polynomial into which it was expanded. The rest has fewer terms than `dim`.
std::optional<Remainder> find_remainder(const Dim& dim) {
  if (dim.terms().size() < 2) return {};
  const std::vector<AtomPointer> quotients = quotients_in(dim);
  for (const AtomPointer& quotient : quotients) {
    const Division parts = divide_terms(dim, as_dim(quotient));
    const auto as_remainder = [&](const Dim& step) -> std::optional<Remainder> {
      const std::optional<Dim> modulus = exact_div(quotient->right, step);
      const std::optional<Dim> scale = modulus ? exact_div(-parts.quotient, *modulus) : std::nullopt;
      if (!modulus || !scale) return {};
      Dim rest = parts.remainder - *scale * floor_div(quotient->left, step);
      if (rest.terms().size() >= dim.terms().size()) return {};
      return Remainder{*scale, *modulus, std::move(rest)};
    };
    // mod(a / b, c) is a / b - c * (a / (b * c)), so a finer quotient of the same thing is the first guess.
    for (const AtomPointer& finer : quotients) {
      if (finer->right == quotient->right || summary_of(*finer).variables != summary_of(*quotient).variables) continue;
      if (std::optional<Remainder> found = as_remainder(finer->right)) return found;
    }
    if (std::optional<Remainder> found = as_remainder(1)) return found;
  }
  return {};
}

// Replaces one atom at a time by whichever of its bounds makes the whole smaller.
class Prover {
 public:
  bool not_negative(const Dim& dim) {
    const Range range = plain_range(dim);
    if (range.min >= 0) return true;
    if (range.max < 0 || --steps_left_ < 0 || has_exact_range(dim)) return false;
    if (const std::optional<Remainder> found = find_remainder(dim)) {
      const Range scale = plain_range(found->scale);
      if (scale.min >= 0 && not_negative(found->rest)) return true;
      if (scale.max <= 0 && not_negative(found->rest + found->scale * (found->modulus - 1))) return true;
    }
    AtomPointer first = dim.terms()[0].factors[0];
    for (const Term& term : dim.terms()) {
      for (const AtomPointer& atom : term.factors) {
        if (is_eliminated_before(atom, first)) first = atom;
      }
    }
    return eliminate(*first, divide_terms(dim, as_dim(first)));
  }

 private:
  static bool has_exact_range(const Dim& dim) {
    return std::ranges::all_of(dim.terms(), [](const Term& term) {
      const Atom& atom = *term.factors[0];
      return term.factors.size() == 1 && atom.kind <= Atom::Kind::kVariable && atom.left.is_constant();
    });
  }

  // The whole is parts.quotient * atom + parts.remainder.
  bool eliminate(const Atom& atom, const Division& parts) {
    const auto holds_at = [&](const Dim& bound) { return not_negative(parts.quotient * bound + parts.remainder); };
    const bool rises = not_negative(parts.quotient);
    const bool falls = !rises && not_negative(-parts.quotient);
    const int64_t end = rises ? atom.range.min : atom.range.max;
    const bool has_end = (rises || falls) && end > -kUnbounded && end < kUnbounded;
    switch (atom.kind) {
      case Atom::Kind::kSymbol:
        if (rises || falls) return has_end && holds_at(end);
        return atom.range.min > -kUnbounded && atom.range.max < kUnbounded && holds_at(atom.range.min) &&
               holds_at(atom.range.max);
      case Atom::Kind::kVariable: return (falls || holds_at(0)) && (rises || holds_at(atom.left - 1));
      case Atom::Kind::kMin:
      case Atom::Kind::kMax:
        if (atom.kind == Atom::Kind::kMin ? falls : rises) return holds_at(atom.left) || holds_at(atom.right);
        return holds_at(atom.left) && holds_at(atom.right);
      case Atom::Kind::kFloorDiv: break;
    }
    if (has_end && holds_at(end)) return true;
    if ((!rises && !falls) || plain_range(atom.right).min < 0) return false;
    // left - right < right * atom <= left, and an integer above -1 is not negative.
    const Dim scaled_bound = rises ? atom.left - atom.right + 1 : atom.left;
    return not_negative(parts.quotient * scaled_bound + atom.right * parts.remainder + atom.right - 1);
  }

  int steps_left_ = kProofSteps;
};

Dim extreme(Atom::Kind kind, const Dim& a, const Dim& b) {
  const bool is_min = kind == Atom::Kind::kMin;
  if (provably_less_equal(a, b)) return is_min ? a : b;
  if (provably_less_equal(b, a)) return is_min ? b : a;
  const Range x = a.range();
  const Range y = b.range();
  const Range range = is_min ? Range{std::min(x.min, y.min), std::min(x.max, y.max)}
                             : Range{std::max(x.min, y.min), std::max(x.max, y.max)};
  const bool in_order = std::pair(a.is_constant(), a.hash()) < std::pair(b.is_constant(), b.hash());
  return in_order ? compound_atom(kind, a, b, range) : compound_atom(kind, b, a, range);
}

}  // namespace

Range quotient_range(Range dividend, Range divisor) {
  if (divisor.min < 0) return kAnything;
  const int64_t least = std::max<int64_t>(divisor.min, 1);
  const int64_t most = std::max(divisor.max, least);
  Range range{floor_quotient(dividend.min, dividend.min < 0 ? least : most),
              floor_quotient(dividend.max, dividend.max < 0 ? most : least)};
  if (dividend.min <= -kUnbounded) range.min = -kUnbounded;
  if (dividend.max == kUnbounded) range.max = kUnbounded;
  if (divisor.min == 0) range = {std::min<int64_t>(range.min, 0), std::max<int64_t>(range.max, 0)};
  return range;
}

Range Dim::range() const {
  if (is_constant()) return {constant_, constant_};
  const Range plain = plain_range(*this);
  try {
    const std::optional<Remainder> found = find_remainder(*this);
    if (!found) return plain;
    const Range tight =
        found->scale.range() * Range{0, std::max<int64_t>((found->modulus - 1).range().max, 0)} + found->rest.range();
    return {std::max(plain.min, tight.min), std::min(plain.max, tight.max)};
  } catch (const Error&) {
    return plain;  // The rewritten form overflowed.
  }
}

bool provably_not_negative(const Dim& dim) { return provably_less_equal(0, dim); }

bool provably_less_equal(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return a.value() <= b.value();
  if (a == b || b.is(INT64_MAX) || a.is(INT64_MIN)) return true;
  const int64_t most = plain_range(a).max;
  const int64_t least = plain_range(b).min;
  if (most <= least && most < kUnbounded && least > -kUnbounded) return true;
  try {
    const Dim difference = b - a;
    return difference.range().min >= 0 || Prover().not_negative(difference);
  } catch (const Error&) {
    return false;  // A step of the proof overflowed.
  }
}

Dim min(const Dim& a, const Dim& b) { return extreme(Atom::Kind::kMin, a, b); }

Dim max(const Dim& a, const Dim& b) { return extreme(Atom::Kind::kMax, a, b); }

}  // namespace cam::ir
