// Dims as polynomials: the canonical form, ring operations, evaluation and printing.
#include "ir/dim.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "ir/dim_algebra.h"

namespace cam::ir {
namespace {

constexpr int kMaxDepth = 256;
constexpr int64_t kMaxSize = 1 << 16;

struct SummarisedAtom : Atom {
  DimSummary summary;
};

[[noreturn]] void overflow() {
  fail(ErrorKind::kInvalidArgument, "a size or offset does not fit in 64 bits; use smaller shapes");
}

[[noreturn]] void too_complex() {
  fail(ErrorKind::kUnsupported, "a size is too complex an expression of the dynamic axes; give those axes fixed sizes");
}

int64_t add(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_add_overflow(a, b, &result)) overflow();
  return result;
}

int64_t multiply(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) overflow();
  return result;
}

uint64_t mix(uint64_t seed, uint64_t value) {
  uint64_t x = seed * 0x9e3779b97f4a7c15 + value + 0x632be59bd9b4e019;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

uint64_t variable_bit(int id) { return uint64_t{1} << std::min(id, 63); }

template <class T>
int order(const T& a, const T& b) {
  return a < b ? -1 : static_cast<int>(b < a);
}

bool atom_before(const AtomPointer& a, const AtomPointer& b) { return compare(*a, *b) < 0; }

int compare_monomials(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return order(b.factors.size(), a.factors.size());
  for (size_t k = 0; k < a.factors.size(); ++k) {
    if (const int result = compare(*a.factors[k], *b.factors[k])) return result;
  }
  return 0;
}

int compare_dims(const Dim& a, const Dim& b) {
  if (a.constant_term() != b.constant_term()) return order(a.constant_term(), b.constant_term());
  const auto left = a.terms();
  const auto right = b.terms();
  if (left.size() != right.size()) return order(left.size(), right.size());
  if (left.data() == right.data()) return 0;
  for (size_t k = 0; k < left.size(); ++k) {
    if (const int result = compare_monomials(left[k], right[k])) return result;
    if (left[k].coefficient != right[k].coefficient) return order(left[k].coefficient, right[k].coefficient);
  }
  return 0;
}

bool is_compound(const Atom& atom) { return atom.kind > Atom::Kind::kVariable; }

template <class Leaf>
int64_t evaluate_with(const Dim& dim, const Leaf& leaf) {
  int64_t total = dim.constant_term();
  for (const Term& term : dim.terms()) {
    int64_t product = term.coefficient;
    for (const AtomPointer& atom : term.factors) {
      if (!is_compound(*atom)) {
        product = multiply(product, leaf(*atom));
        continue;
      }
      const int64_t left = evaluate_with(atom->left, leaf);
      const int64_t right = evaluate_with(atom->right, leaf);
      product = multiply(product, atom->kind == Atom::Kind::kFloorDiv ? floor_quotient(left, right)
                                  : atom->kind == Atom::Kind::kMin    ? std::min(left, right)
                                                                      : std::max(left, right));
    }
    total = add(total, product);
  }
  return total;
}

template <class Predicate>
bool any_leaf(const Dim& dim, const Predicate& predicate) {
  for (const Term& term : dim.terms()) {
    for (const AtomPointer& atom : term.factors) {
      if (is_compound(*atom) ? any_leaf(atom->left, predicate) || any_leaf(atom->right, predicate) : predicate(*atom)) {
        return true;
      }
    }
  }
  return false;
}

// Each method gives nothing where nothing changes, so untouched parts are shared and not simplified again.
class Substitution {
 public:
  explicit Substitution(const std::function<std::optional<Dim>(const Atom&)>& replacement)
      : replacement_(replacement) {}

  std::optional<Dim> apply(const Dim& dim) {
    std::vector<Term> kept;
    std::optional<Dim> changed;
    for (const Term& term : dim.terms()) {
      if (std::ranges::none_of(term.factors, [&](const AtomPointer& atom) { return replaced(*atom).has_value(); })) {
        kept.push_back(term);
        continue;
      }
      Dim product = term.coefficient;
      for (const AtomPointer& atom : term.factors) {
        const std::optional<Dim>& factor = replaced(*atom);
        product = product * (factor ? *factor : as_dim(atom));
      }
      changed = changed.value_or(0) + product;
    }
    if (!changed) return {};
    return *changed + DimAlgebra::sum(std::move(kept), dim.constant_term());
  }

 private:
  const std::optional<Dim>& replaced(const Atom& atom) {
    if (const auto found = done_.find(&atom); found != done_.end()) return found->second;
    return done_.emplace(&atom, rebuilt(atom)).first->second;
  }

  std::optional<Dim> rebuilt(const Atom& atom) {
    if (!is_compound(atom)) {
      if (std::optional<Dim> given = replacement_(atom)) return given;
      const std::optional<Dim> extent = apply(atom.left);
      return extent ? std::optional(Dim::variable(atom.variable, *extent)) : std::nullopt;
    }
    const std::optional<Dim> new_left = apply(atom.left);
    const std::optional<Dim> new_right = apply(atom.right);
    if (!new_left && !new_right) return {};
    const Dim left = new_left.value_or(atom.left);
    const Dim right = new_right.value_or(atom.right);
    if (atom.kind == Atom::Kind::kFloorDiv) return floor_div(left, right);
    return atom.kind == Atom::Kind::kMin ? min(left, right) : max(left, right);
  }

  const std::function<std::optional<Dim>(const Atom&)>& replacement_;
  std::unordered_map<const Atom*, std::optional<Dim>> done_;
};

std::string operand_text(const Dim& dim) {
  const auto terms = dim.terms();
  const bool is_primary = dim.is_constant()
                              ? dim.value() >= 0
                              : dim.constant_term() == 0 && terms.size() == 1 && terms[0].coefficient == 1 &&
                                    terms[0].factors.size() == 1 && terms[0].factors[0]->kind != Atom::Kind::kFloorDiv;
  return is_primary ? to_string(dim) : str("({})", dim);
}

std::string atom_text(const Atom& atom, bool is_whole_term) {
  switch (atom.kind) {
    case Atom::Kind::kSymbol: return atom.symbol.name;
    case Atom::Kind::kVariable: return str("i{}", atom.variable);
    case Atom::Kind::kMin: return str("min({},{})", atom.left, atom.right);
    case Atom::Kind::kMax: return str("max({},{})", atom.left, atom.right);
    case Atom::Kind::kFloorDiv: break;
  }
  const std::string text = operand_text(atom.left) + "/" + operand_text(atom.right);
  return is_whole_term ? text : str("({})", text);
}

uint64_t magnitude(int64_t value) { return value < 0 ? 0 - static_cast<uint64_t>(value) : value; }

}  // namespace

int64_t floor_quotient(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return multiply(a, -1);
  return a / b - static_cast<int64_t>(a % b != 0 && (a < 0) != (b < 0));
}

const DimSummary& summary_of(const Atom& atom) { return static_cast<const SummarisedAtom&>(atom).summary; }

int compare(const Atom& a, const Atom& b) {
  if (&a == &b) return 0;
  if (a.kind != b.kind) return order(a.kind, b.kind);
  if (a.kind == Atom::Kind::kSymbol) return order(a.symbol.id, b.symbol.id);
  if (a.variable != b.variable) return order(a.variable, b.variable);
  if (a.hash != b.hash) return order(a.hash, b.hash);
  const int left = compare_dims(a.left, b.left);
  return left != 0 ? left : compare_dims(a.right, b.right);
}

Dim DimAlgebra::sum(std::vector<Term> terms, int64_t constant) {
  std::ranges::sort(terms, [](const Term& a, const Term& b) { return compare_monomials(a, b) < 0; });
  Dim::Terms result;
  result.terms.reserve(terms.size());
  for (Term& term : terms) {
    if (!result.terms.empty() && compare_monomials(result.terms.back(), term) == 0) {
      result.terms.back().coefficient = add(result.terms.back().coefficient, term.coefficient);
    } else {
      result.terms.push_back(std::move(term));
    }
  }
  std::erase_if(result.terms, [](const Term& term) { return term.coefficient == 0; });
  for (const Term& term : result.terms) {
    result.hash = mix(result.hash, term.coefficient);
    for (const AtomPointer& atom : term.factors) {
      const DimSummary& part = summary_of(*atom);
      result.hash = mix(result.hash, atom->hash);
      result.summary.variables |= part.variables;
      result.summary.size += part.size;
      result.summary.depth = std::max(result.summary.depth, part.depth);
    }
  }
  if (result.summary.size > kMaxSize || result.summary.depth > kMaxDepth) too_complex();
  Dim dim = constant;
  if (!result.terms.empty()) dim.terms_ = std::make_shared<const Dim::Terms>(std::move(result));
  return dim;
}

Dim DimAlgebra::with_constant(const Dim& dim, int64_t constant) {
  Dim result = dim;
  result.constant_ = constant;
  return result;
}

Dim as_dim(const AtomPointer& atom) { return DimAlgebra::sum({Term{1, {atom}}}, 0); }

Dim compound_atom(Atom::Kind kind, const Dim& left, const Dim& right, Range range) {
  const DimSummary a = DimAlgebra::summary(left);
  const DimSummary b = DimAlgebra::summary(right);
  auto atom = std::make_shared<SummarisedAtom>();
  atom->kind = kind;
  atom->left = left;
  atom->right = right;
  atom->range = range;
  atom->hash = mix(mix(static_cast<uint64_t>(kind), left.hash()), right.hash());
  atom->summary = {a.variables | b.variables, a.size + b.size + 1, std::max(a.depth, b.depth) + 1};
  return as_dim(atom);
}

Dim Dim::symbol(const Symbol& symbol) {
  auto atom = std::make_shared<SummarisedAtom>();
  atom->symbol = symbol;
  atom->range = {symbol.min, symbol.max};
  atom->hash = mix(static_cast<uint64_t>(Atom::Kind::kSymbol), symbol.id);
  atom->summary = {0, 1, 0};
  return as_dim(atom);
}

Dim Dim::variable(int id, const Dim& extent) {
  const int64_t most = extent.range().max;
  // An axis that may be empty keeps its variable, so that nothing that uses it is taken to be safe outside its loop.
  if (most <= 0 || (most == 1 && extent.range().min == 1)) return 0;
  auto atom = std::make_shared<SummarisedAtom>();
  atom->kind = Atom::Kind::kVariable;
  atom->variable = id;
  atom->left = extent;
  atom->range = {0, most == kUnbounded ? kUnbounded : most - 1};
  atom->hash = mix(mix(static_cast<uint64_t>(Atom::Kind::kVariable), id), extent.hash());
  // Deeper than its extent, so that a proof replaces the variable before the atoms that bound it.
  atom->summary = {variable_bit(id), 1, DimAlgebra::summary(extent).depth + 1};
  return as_dim(atom);
}

int64_t Dim::value() const {
  ensure(is_constant(), "a size that is read as a number is constant");
  return constant_;
}

std::optional<SymbolId> Dim::as_symbol() const {
  if (constant_ != 0 || terms().size() != 1) return {};
  const Term& term = terms()[0];
  if (term.coefficient != 1 || term.factors.size() != 1 || term.factors[0]->kind != Atom::Kind::kSymbol) return {};
  return term.factors[0]->symbol.id;
}

std::span<const Term> Dim::terms() const { return terms_ ? std::span(terms_->terms) : std::span<const Term>(); }

int64_t Dim::typical() const {
  ensure(!has_variables(), "only a Dim without variables has a typical value");
  return evaluate_with(*this, [](const Atom& atom) { return atom.symbol.typical; });
}

int64_t Dim::evaluate(std::span<const int64_t> symbols, std::span<const int64_t> variables) const {
  if (!terms_) return constant_;
  return evaluate_with(*this, [&](const Atom& atom) {
    const bool is_symbol = atom.kind == Atom::Kind::kSymbol;
    const std::span<const int64_t> values = is_symbol ? symbols : variables;
    const auto place = static_cast<size_t>(is_symbol ? atom.symbol.id : atom.variable);
    ensure(place < values.size(), "every symbol and variable of an evaluated Dim has a value");
    return values[place];
  });
}

bool Dim::has_variables() const { return terms_ && terms_->summary.variables != 0; }

bool Dim::uses_variable(int id) const {
  if (!terms_ || (terms_->summary.variables & variable_bit(id)) == 0) return false;
  return id < 63 ||
         any_leaf(*this, [&](const Atom& atom) { return atom.kind == Atom::Kind::kVariable && atom.variable == id; });
}

bool Dim::uses_symbol(SymbolId id) const {
  return any_leaf(*this, [&](const Atom& atom) { return atom.kind == Atom::Kind::kSymbol && atom.symbol.id == id; });
}

int64_t Dim::known_multiple() const {
  uint64_t multiple = magnitude(constant_);
  for (const Term& term : terms()) {
    uint64_t part = magnitude(term.coefficient);
    for (const AtomPointer& atom : term.factors) {
      if (atom->kind != Atom::Kind::kMin && atom->kind != Atom::Kind::kMax) continue;
      const uint64_t factor = std::gcd(atom->left.known_multiple(), atom->right.known_multiple());
      if (uint64_t product = 0; !__builtin_mul_overflow(part, factor, &product)) part = product;
    }
    multiple = std::gcd(multiple, part);
  }
  return multiple > static_cast<uint64_t>(kUnbounded) ? 1 : static_cast<int64_t>(multiple);
}

Dim Dim::substitute(const std::function<std::optional<Dim>(const Atom&)>& replacement) const {
  if (is_constant()) return *this;
  return Substitution(replacement).apply(*this).value_or(*this);
}

Dim Dim::with_variable(int id, const Dim& replacement) const {
  if (!uses_variable(id)) return *this;
  return substitute([&](const Atom& atom) {
    return atom.kind == Atom::Kind::kVariable && atom.variable == id ? std::optional(replacement) : std::nullopt;
  });
}

uint64_t Dim::hash() const { return mix(terms_ ? terms_->hash : 0, constant_); }

bool Dim::operator==(const Dim& other) const {
  if (constant_ != other.constant_) return false;
  if (terms_ == other.terms_) return true;
  return terms_ && other.terms_ && terms_->hash == other.terms_->hash && compare_dims(*this, other) == 0;
}

Dim operator+(const Dim& a, const Dim& b) {
  const int64_t constant = add(a.constant_term(), b.constant_term());
  if (a.is_constant()) return DimAlgebra::with_constant(b, constant);
  if (b.is_constant()) return DimAlgebra::with_constant(a, constant);
  std::vector<Term> terms;
  terms.reserve(a.terms().size() + b.terms().size());
  terms.insert(terms.end(), a.terms().begin(), a.terms().end());
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return DimAlgebra::sum(std::move(terms), constant);
}

Dim operator-(const Dim& a) { return a * -1; }

Dim operator-(const Dim& a, const Dim& b) { return a + -b; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is(1) || b.is(0)) return b;
  if (b.is(1) || a.is(0)) return a;
  const int64_t constant = multiply(a.constant_term(), b.constant_term());
  if (a.is_constant() && b.is_constant()) return constant;
  if (std::cmp_greater(a.terms().size() * b.terms().size(), kMaxSize)) too_complex();
  std::vector<Term> terms;
  const auto add_scaled = [&](const Dim& dim, int64_t scale) {
    if (scale == 0) return;
    for (const Term& term : dim.terms()) terms.push_back({multiply(term.coefficient, scale), term.factors});
  };
  add_scaled(a, b.constant_term());
  add_scaled(b, a.constant_term());
  for (const Term& left : a.terms()) {
    for (const Term& right : b.terms()) {
      Term& product = terms.emplace_back(Term{multiply(left.coefficient, right.coefficient), {}});
      std::ranges::merge(left.factors, right.factors, std::back_inserter(product.factors), atom_before);
    }
  }
  return DimAlgebra::sum(std::move(terms), constant);
}

std::optional<Dim> stride_of(const Dim& dim, int variable) {
  if (!dim.uses_variable(variable)) return Dim(0);
  Dim stride;
  for (const Term& term : dim.terms()) {
    Term rest{term.coefficient, {}};
    int uses = 0;
    bool has_other_variables = false;
    for (const AtomPointer& atom : term.factors) {
      if (atom->kind == Atom::Kind::kVariable && atom->variable == variable) {
        ++uses;
        continue;
      }
      if (atom->left.uses_variable(variable) || atom->right.uses_variable(variable)) return {};
      has_other_variables |= summary_of(*atom).variables != 0;
      rest.factors.push_back(atom);
    }
    if (uses == 0) continue;
    if (uses > 1 || has_other_variables) return {};
    stride = stride + (rest.factors.empty() ? Dim(rest.coefficient) : DimAlgebra::sum({std::move(rest)}, 0));
  }
  return stride;
}

std::string to_string(const Dim& dim) {
  std::string text;
  for (const Term& term : dim.terms()) {
    const bool is_scaled = magnitude(term.coefficient) != 1;
    if (term.coefficient < 0 || !text.empty()) text += term.coefficient < 0 ? "-" : "+";
    if (is_scaled) text += str("{}*", magnitude(term.coefficient));
    for (size_t k = 0; k < term.factors.size(); ++k) {
      if (k > 0) text += "*";
      text += atom_text(*term.factors[k], term.coefficient == 1 && term.factors.size() == 1);
    }
  }
  if (dim.constant_term() > 0 && !text.empty()) text += "+";
  if (dim.constant_term() != 0 || dim.is_constant()) text += std::to_string(dim.constant_term());
  return text;
}

Shape to_shape(const Sizes& sizes) { return {sizes.begin(), sizes.end()}; }

Dim element_count(const Shape& shape) {
  if (std::ranges::any_of(shape, [](const Dim& size) { return size.is(0); })) return 0;
  Dim count = 1;
  for (const Dim& size : shape) count = count * size;
  return count;
}

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (int k = static_cast<int>(shape.size()) - 2; k >= 0; --k) strides[k] = strides[k + 1] * shape[k + 1];
  return strides;
}

bool is_static(const Shape& shape) { return std::ranges::all_of(shape, &Dim::is_constant); }

Sizes evaluate(const Shape& shape, std::span<const int64_t> symbols) {
  Sizes sizes;
  sizes.reserve(shape.size());
  for (const Dim& size : shape) sizes.push_back(size.evaluate(symbols));
  return sizes;
}

std::string to_string(const Shape& shape) { return str("[{}]", join(shape, ",")); }

}  // namespace cam::ir
