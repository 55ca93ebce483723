// Division of Dims. Simplification takes every divisor to be non-zero: a quotient by an empty size is never used.
#include <algorithm>
#include <numeric>
#include <utility>

#include "ir/dim.h"
#include "ir/dim_algebra.h"

namespace cam::ir {
namespace {

bool atom_before(const AtomPointer& a, const AtomPointer& b) { return compare(*a, *b) < 0; }

Dim monomial(Term term) { return term.factors.empty() ? Dim(term.coefficient) : DimAlgebra::sum({std::move(term)}, 0); }

// A constant is a term with no factors here.
Term leading_term(const Dim& dim) { return dim.is_constant() ? Term{dim.value(), {}} : dim.terms()[0]; }

bool is_monomial(const Dim& dim) { return dim.terms().size() + (dim.constant_term() != 0 ? 1 : 0) == 1; }

std::optional<Term> term_quotient(const Term& a, const Term& b) {
  if (b.coefficient != -1 && a.coefficient % b.coefficient != 0) return {};
  if (!std::ranges::includes(a.factors, b.factors, atom_before)) return {};
  Term quotient{floor_quotient(a.coefficient, b.coefficient), {}};
  std::ranges::set_difference(a.factors, b.factors, std::back_inserter(quotient.factors), atom_before);
  return quotient;
}

Division divide_by_monomial(const Dim& dividend, const Dim& divisor) {
  const Term by = leading_term(divisor);
  std::vector<Term> quotient;
  std::vector<Term> remainder;
  int64_t whole = 0;
  int64_t left_over = dividend.constant_term();
  for (const Term& term : dividend.terms()) {
    std::optional<Term> part = term_quotient(term, by);
    if (!part) {
      remainder.push_back(term);
    } else if (part->factors.empty()) {
      whole = part->coefficient;
    } else {
      quotient.push_back(std::move(*part));
    }
  }
  if (divisor.is_constant() && by.coefficient > 0) {
    whole = floor_quotient(left_over, by.coefficient);
    left_over %= by.coefficient;
    if (left_over < 0) left_over += by.coefficient;
  }
  return {DimAlgebra::sum(std::move(quotient), whole), DimAlgebra::sum(std::move(remainder), left_over)};
}

// Sums whose terms have the same factors with variables: each variable with its whole stride.
std::vector<Dim> grouped_by_variables(const Dim& dim) {
  std::vector<Dim> keys{1};
  std::vector<Dim> groups{dim.constant_term()};
  for (const Term& term : dim.terms()) {
    Term moving;
    std::ranges::copy_if(term.factors, std::back_inserter(moving.factors),
                         [](const AtomPointer& atom) { return summary_of(*atom).variables != 0; });
    const Dim key = monomial(std::move(moving));
    const size_t place = std::ranges::find(keys, key) - keys.begin();
    if (place == keys.size()) {
      keys.push_back(key);
      groups.emplace_back();
    }
    groups[place] = groups[place] + monomial(term);
  }
  return groups;
}

// floor(dividend / divisor) for a positive divisor, where that is the same for all values.
std::optional<int64_t> fixed_quotient(const Dim& dividend, const Dim& divisor) {
  const Range range = dividend.range();
  const Range quotient = quotient_range(range, divisor.range());
  if (quotient.min == quotient.max) return quotient.min;
  for (const int64_t guess : {0, -1, 1}) {
    if (guess < quotient.min || guess > quotient.max) continue;
    if (provably_less_equal(dividend + 1, divisor * (guess + 1)) && provably_less_equal(divisor * guess, dividend)) {
      return guess;
    }
  }
  return {};
}

std::vector<Dim> candidate_factors(const Dim& dividend, const Dim& divisor) {
  std::vector<Dim> factors;
  const auto offer = [&](const Dim& factor) {
    if (factor.is(1) || factor == divisor || factor.range().min < 0) return;
    if (std::ranges::find(factors, factor) == factors.end()) factors.push_back(factor);
  };
  for (const Term& term : dividend.terms()) offer(common_factor(term, divisor));
  for (size_t k = 0, count = factors.size(); k < count; ++k) {
    for (const Term& term : dividend.terms()) offer(common_factor(term, factors[k]));
  }
  if (!is_monomial(divisor)) {
    for (const Term& term : dividend.terms()) {
      const Atom& last = *term.factors.back();
      if (last.kind == Atom::Kind::kVariable && exact_div(divisor, last.left)) offer(last.left);
    }
  }
  return factors;
}

// (g * a + b) / (g * d) is a / d when 0 <= b < g.
std::optional<Dim> without_common_factor(const Dim& dividend, const Dim& divisor) {
  for (const Dim& factor : candidate_factors(dividend, divisor)) {
    const Division parts = divide_terms(dividend, factor);
    const std::optional<int64_t> carry = fixed_quotient(parts.remainder, factor);
    const std::optional<Dim> rest = carry ? exact_div(divisor, factor) : std::nullopt;
    if (carry && rest) return floor_div(parts.quotient + *carry, *rest);
  }
  return {};
}

// (a / b + c) / d is (a + b * c) / (b * d).
std::optional<Dim> merged_division(const Dim& dividend, const Dim& divisor) {
  for (const Term& term : dividend.terms()) {
    if (term.coefficient != 1 || term.factors.size() != 1) continue;
    const Atom& inner = *term.factors[0];
    if (inner.kind != Atom::Kind::kFloorDiv || inner.right.range().min < 0) continue;
    const Dim rest = dividend - monomial(term);
    if (rest.has_variables() || (!rest.is_constant() && !inner.left.has_variables())) continue;
    constexpr int64_t kSafe = int64_t{1} << 31;
    if (leading_term(inner.right).coefficient >= kSafe || leading_term(divisor).coefficient >= kSafe) continue;
    return floor_div(inner.left + inner.right * rest, inner.right * divisor);
  }
  return {};
}

Dim divide_remainder(const Dim& dividend, const Dim& divisor) {
  if (dividend.is(0)) return 0;
  if (divisor.range().min >= 0) {
    if (const std::optional<int64_t> fixed = fixed_quotient(dividend, divisor)) return *fixed;
    if (std::optional<Dim> reduced = without_common_factor(dividend, divisor)) return *reduced;
    if (std::optional<Dim> merged = merged_division(dividend, divisor)) return *merged;
  }
  Range range = quotient_range(dividend.range(), divisor.range());
  if (range.min < 0 && divisor.range().min >= 0 && provably_not_negative(dividend)) range.min = 0;
  return compound_atom(Atom::Kind::kFloorDiv, dividend, divisor, range);
}

}  // namespace

Dim common_factor(const Term& a, const Dim& b) {
  if (a.coefficient == INT64_MIN || b.is(0)) return 1;
  Term common = a;
  const auto narrow_to = [&](const Term& term) {
    std::vector<AtomPointer> shared;
    std::ranges::set_intersection(common.factors, term.factors, std::back_inserter(shared), atom_before);
    common = {term.coefficient == INT64_MIN ? 1 : std::gcd(common.coefficient, term.coefficient), std::move(shared)};
  };
  for (const Term& term : b.terms()) narrow_to(term);
  if (b.constant_term() != 0) narrow_to({b.constant_term(), {}});
  return monomial(std::move(common));
}

Division divide_terms(const Dim& dividend, const Dim& divisor) {
  if (is_monomial(divisor)) return divide_by_monomial(dividend, divisor);
  Division result;
  for (const Dim& group : grouped_by_variables(dividend)) {
    if (const std::optional<Dim> quotient = exact_div(group, divisor)) {
      result.quotient = result.quotient + *quotient;
    } else {
      result.remainder = result.remainder + group;
    }
  }
  return result;
}

std::optional<Dim> exact_div(const Dim& a, const Dim& b) {
  if (b.is(0)) return {};
  if (b.is(1)) return a;
  if (b.is(-1)) return -a;
  const Term by = leading_term(b);
  Dim quotient;
  for (Dim rest = a; !rest.is(0);) {
    std::optional<Term> part = term_quotient(leading_term(rest), by);
    if (!part) return {};
    const Dim step = monomial(std::move(*part));
    quotient = quotient + step;
    rest = rest - step * b;
  }
  return quotient;
}

Dim floor_div(const Dim& a, const Dim& b) {
  if (b.is(1)) return a;
  if (b.is(0) || a.is(0)) return 0;
  if (a.is_constant() && b.is_constant()) return floor_quotient(a.value(), b.value());
  if (b.range().max < 0) return floor_div(-a, -b);
  const Division parts = divide_terms(a, b);
  return parts.quotient + divide_remainder(parts.remainder, b);
}

Dim ceil_div(const Dim& a, const Dim& b) {
  if (b.is(0)) return 0;
  if ((a.is_constant() && b.is_constant()) || b.range().min < 0) return -floor_div(-a, b);
  if (std::optional<Dim> exact = exact_div(a, b)) return *exact;
  if (b.is_constant()) return floor_div(a - 1, b) + 1;
  return floor_div(a + b - 1, b);
}

Dim mod(const Dim& a, const Dim& b) { return a - b * floor_div(a, b); }

}  // namespace cam::ir
