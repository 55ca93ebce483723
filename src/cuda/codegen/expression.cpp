#include "cuda/codegen/expression.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <optional>
#include <utility>

#include "base/error.h"
#include "lower/expr_builder.h"

namespace cam::cuda {
namespace {

using ir::Scalar;
using lower::Expr;
using lower::kNoExpr;
using lower::Region;

constexpr int kWidestAccessBytes = 16;

bool is_one_of(Scalar scalar, std::initializer_list<Scalar> list) {
  return std::ranges::find(list, scalar) != list.end();
}

bool has_approximation(Scalar scalar) {
  return is_one_of(scalar, {Scalar::kExp, Scalar::kTanh, Scalar::kSigmoid, Scalar::kSilu, Scalar::kGelu,
                            Scalar::kGeluTanh, Scalar::kRsqrt, Scalar::kDiv});
}

// Whether a small error in an operand stays small in the result.
bool is_smooth(const Expr& expr) {
  if (expr.kind == Expr::Kind::kScalar && expr.scalar == Scalar::kQuantize) return true;
  return is_float(expr.type) && (expr.kind != Expr::Kind::kScalar ||
                                 !is_one_of(expr.scalar, {Scalar::kBitcast, Scalar::kSign, Scalar::kFloor,
                                                          Scalar::kCeil, Scalar::kRound, Scalar::kMod, Scalar::kRem}));
}

// A value may be approximate if it reaches only narrow stores, and by smooth steps alone.
std::vector<bool> may_be_approximate(const Region& region) {
  std::vector<bool> allowed(region.exprs.size(), true);
  for (const lower::Store& store : region.stores) {
    if (byte_size(store.type) > 2) allowed[store.value] = false;
  }
  for (auto id = static_cast<ExprId>(region.exprs.size()) - 1; id >= 0; --id) {
    const Expr& expr = region.exprs[id];
    if (allowed[id] && is_smooth(expr)) continue;
    for (const ExprId argument : expr.arguments) allowed[argument] = false;
  }
  return allowed;
}

// Whether its last bit may decide a comparison, a floor or an index.
bool reaches_step(const Region& region, ExprId source) {
  std::vector<bool> reached(region.exprs.size());
  reached[source] = true;
  for (size_t id = source + 1; id < reached.size(); ++id) {
    const Expr& expr = region.exprs[id];
    reached[id] = std::ranges::any_of(expr.arguments, [&](ExprId argument) { return bool{reached[argument]}; });
    if (reached[id] && !is_smooth(expr)) return true;
  }
  return false;
}

std::optional<Dim> as_index(const Expr& expr) {
  if (expr.kind == Expr::Kind::kIndex) return expr.index;
  const bool is_small = expr.integer > INT32_MIN && expr.integer < INT32_MAX;
  if (expr.kind == Expr::Kind::kLiteral && expr.type == DataType::kI64 && is_small) return Dim(expr.integer);
  return {};
}

bool has_index(const Expr& expr) { return expr.kind == Expr::Kind::kIndex || expr.kind == Expr::Kind::kLoad; }

}  // namespace

Lanes lanes_of(std::string_view array, int width) {
  Lanes lanes;
  for (int lane = 0; lane < width; ++lane) lanes.push_back(str("{}[{}]", array, lane));
  return lanes;
}

std::string real_literal(DataType type, double value) {
  if (type == DataType::kF64) {
    return std::isfinite(value) ? str("({:a})", value)
                                : str("bit_cast<double>({:#x}ULL)", std::bit_cast<uint64_t>(value));
  }
  const auto single = static_cast<float>(value);
  return std::isfinite(single) ? str("({:.8e}f)", single)
                               : str("bit_cast<float>({:#x}u)", std::bit_cast<uint32_t>(single));
}

std::string integer_literal(DataType type, int64_t value) {
  if (type == DataType::kBool) return value != 0 ? "true" : "false";
  return str("(({}){:#x}ULL)", type_name(type), static_cast<uint64_t>(value));
}

std::string scalar_text(Scalar scalar, DataType type, const std::vector<DataType>& operand_types,
                        const std::vector<std::string>& operands, bool approximate) {
  const std::string arguments = join(operands);
  switch (scalar) {
    case Scalar::kCast: return str("scalar::cast<{}>({})", type_name(type), arguments);
    case Scalar::kQuantize: return str("scalar::quantize<{}>({})", type_name(type), arguments);
    case Scalar::kDequantize: return str("scalar::dequantize<{}>({})", value_type_name(type), arguments);
    case Scalar::kBitcast:
      return str("scalar::bitcast<{}, {}>({})", type_name(type), type_name(operand_types[0]), arguments);
    default: break;
  }
  DataType working = compute_type(operand_types.back());
  if (is_float(working) && (type == DataType::kF64 || std::ranges::count(operand_types, DataType::kF64) > 0)) {
    working = DataType::kF64;
  }
  if (approximate && working == DataType::kF32 && has_approximation(scalar)) {
    return str("scalar::fast_{}({})", scalar, arguments);
  }
  const bool is_keyword = is_one_of(scalar, {Scalar::kNot, Scalar::kAnd, Scalar::kOr, Scalar::kXor});
  return str("scalar::{}{}<{}>({})", is_keyword ? "bit_" : "", scalar, type_name(working), arguments);
}

Emitter::Emitter(KernelSource& source, const Region& region, Points points)
    : source_(source),
      region_(region),
      points_(std::move(points)),
      lane_(source.variable("lane_is_never_printed", points_.width)),
      approximate_(may_be_approximate(region)),
      values_(region.exprs.size()) {}

void Emitter::define(ExprId id, Lanes lanes) { values_[id] = std::move(lanes); }

void Emitter::define_anchor(const Lanes& lanes) {
  for (size_t id = 0; id < region_.exprs.size(); ++id) {
    if (region_.exprs[id].kind == Expr::Kind::kAnchor) values_[id] = lanes;
  }
}

const Lanes& Emitter::value(ExprId id) {
  // A stack of its own, because a fused chain can be thousands of steps long.
  std::vector<ExprId> pending{id};
  while (!pending.empty()) {
    const ExprId top = pending.back();
    const size_t depth = pending.size();
    if (values_[top].empty()) {
      for (const ExprId operand : operands_of(region_, top)) {
        if (values_[operand].empty()) pending.push_back(operand);
      }
      if (pending.size() > depth) continue;
      values_[top] = compute(top);
    }
    pending.pop_back();
  }
  return values_[id];
}

Lanes Emitter::compute(ExprId id) {
  const Expr& expr = region_.exprs[id];
  Lanes lanes;
  switch (expr.kind) {
    case Expr::Kind::kLiteral:
      lanes.assign(points_.width,
                   is_float(expr.type) ? real_literal(expr.type, expr.real) : integer_literal(expr.type, expr.integer));
      return lanes;
    case Expr::Kind::kIndex:
      for (int lane = 0; lane < points_.width; ++lane) {
        lanes.push_back(source_.index_64(located(expr.index, lane)));
      }
      return lanes;
    case Expr::Kind::kLoad: return load(expr);
    case Expr::Kind::kScalar:
      if (expr.scalar == Scalar::kWatch) return watch(expr);
      return compare_indices(expr, lanes) ? lanes : apply(id);
    case Expr::Kind::kBindIndex: return bind_index(expr);
    default: broken_invariant("an anchor or a reduction is defined before it is used");
  }
}

Lanes Emitter::load(const Expr& expr) {
  std::vector<Dim> offsets;
  const int linear_run = run_length(expr.index);
  for (int lane = 0; lane < points_.width; ++lane) {
    const bool follows = lane > 0 && linear_run != 1;
    offsets.push_back(follows ? offsets[0] + (linear_run > 0 ? lane : 0) : located(expr.index, lane));
  }
  const auto is_one_access = [&](int first, int run) {
    if (first + run > points_.width || offsets[first].known_multiple() % run != 0) return false;
    for (int lane = first + 1; lane < first + run; ++lane) {
      if (offsets[lane] != offsets[lane - 1] + 1 || condition(expr.guard, lane) != condition(expr.guard, first))
        return false;
    }
    return true;
  };

  const std::string pointer = source_.pointer(expr.buffer, expr.type);
  Lanes lanes;
  for (int first = 0, run = 0; first < points_.width; first += run) {
    run = kWidestAccessBytes / byte_size(expr.type);
    while (!is_one_access(first, run)) run /= 2;
    const std::string guard = condition(expr.guard, first);
    const std::string name = temporary("auto", str("load_packed<{}>({} + {}{})", run, pointer,
                                                   source_.index(offsets[first]), guard.empty() ? "" : ", " + guard));
    for (std::string& lane : lanes_of(name, run)) lanes.push_back(std::move(lane));
  }
  return lanes;
}

Lanes Emitter::apply(ExprId id) {
  const Expr& expr = region_.exprs[id];
  std::vector<DataType> types;
  for (const ExprId argument : expr.arguments) types.push_back(region_.exprs[argument].type);
  // The quickest GELU loses relative accuracy in its negative tail, which only an epilogue's tight budget justifies.
  const bool keeps_tail = approximate_[id] && !region_.anchor && compute_type(types[0]) == DataType::kF32 &&
                          expr.type != DataType::kF64 && is_one_of(expr.scalar, {Scalar::kGelu, Scalar::kGeluTanh});
  const bool keeps_rounding =
      expr.scalar == Scalar::kMul && is_float(expr.type) && !approximate_[id] &&
      std::ranges::all_of(types, [&](DataType type) { return compute_type(type) == compute_type(expr.type); }) &&
      reaches_step(region_, id);
  Lanes lanes;
  for (int lane = 0; lane < points_.width; ++lane) {
    std::vector<std::string> operands;
    for (const ExprId argument : expr.arguments) operands.push_back(values_[argument][lane]);
    if (keeps_rounding) {
      const std::string_view type = value_type_name(expr.type);
      lanes.push_back(temporary(type, str("rounded_product({0}({1}), {0}({2}))", type, operands[0], operands[1])));
      continue;
    }
    const std::string text = keeps_tail ? str("scalar::narrow_{}({})", expr.scalar, operands[0])
                                        : scalar_text(expr.scalar, expr.type, types, operands, approximate_[id]);
    lanes.push_back(temporary(value_type_name(expr.type), text));
  }
  return lanes;
}

// The bounds checks of pads and concatenations. Each is reduced to its lowest terms, so that points which always fall
// on one side share a test, and the loads that it guards can be vectors.
bool Emitter::compare_indices(const Expr& expr, Lanes& lanes) {
  if (!is_one_of(expr.scalar, {Scalar::kLess, Scalar::kLessEqual})) return false;
  const std::optional<Dim> left = as_index(region_.exprs[expr.arguments[0]]);
  const std::optional<Dim> right = as_index(region_.exprs[expr.arguments[1]]);
  if (!left || !right) return false;
  const Dim excess = *left - *right - (expr.scalar == Scalar::kLessEqual ? 1 : 0);
  for (int lane = 0; lane < points_.width; ++lane) {
    const Dim at_lane = located(excess, lane);
    const int64_t unit = std::max<int64_t>((at_lane - at_lane.constant_term()).known_multiple(), 1);
    lanes.push_back(temporary("bool", source_.index(ir::floor_div(at_lane, unit)) + " < 0"));
  }
  return true;
}

Lanes Emitter::bind_index(const Expr& expr) {
  const std::string extent = source_.index(expr.index);
  std::vector<Dim>& variables = bound_variables_[expr.variable];
  const Lanes& given = values_[expr.arguments[0]];
  Lanes lanes;
  for (int lane = 0; lane < points_.width; ++lane) {
    const std::string guard = condition(expr.guard, lane);
    const bool repeats = lane > 0 && given[lane] == given[lane - 1] && guard == condition(expr.guard, lane - 1);
    if (repeats) {
      variables.push_back(variables.back());
      lanes.push_back(lanes.back());
      continue;
    }
    const std::string place = temporary("i64", str("from_start({}, {})", given[lane], extent));
    lanes.push_back(temporary("bool", str("{0} >= 0 && {0} < {1}", place, extent)));
    variables.push_back(source_.declare(str("{} ? {} : 0", lanes.back(), place), expr.index));
    std::string report = str("if (!{}{}) {};", lanes.back(), guard.empty() ? "" : str(" && ({})", guard),
                             source_.report_fault(expr.integer));
    points_.defers_faults ? deferred_faults_.push_back(std::move(report)) : source_.add_line(report);
  }
  return lanes;
}

// Zero times a value is NaN unless that is finite, so a point costs one instruction and the lanes share a branch.
Lanes Emitter::watch(const Expr& expr) {
  const Lanes& given = values_[expr.arguments[0]];
  std::string sum = "0.0f";
  for (int lane = 0; lane < points_.width; ++lane) {
    const std::string value =
        expr.guard == kNoExpr ? given[lane] : str("({} ? {} : 0.0f)", values_[expr.guard][lane], given[lane]);
    sum = temporary("float", str("{} * 0.0f + {}", value, sum));
  }
  source_.line("if ({} != 0.0f{}) {};", sum, points_.valid.empty() ? "" : str(" && ({})", points_.valid),
               source_.report_suspicion());
  return given;
}

std::string Emitter::pack(DataType type, const Lanes& lanes) {
  return temporary("auto", str("packed<{}>({})", type_name(type), join(lanes)));
}

// Packing rounds and saturates several values at once, so a last step that does only that is left out.
std::string Emitter::pack(const lower::Store& store, int first, int count) {
  const Expr& last = region_.exprs[store.value];
  Lanes lanes = value(store.value);
  const bool narrows =
      last.kind == Expr::Kind::kScalar && last.type == store.type && byte_size(store.type) < 4 &&
      store.type != DataType::kF8E5M2 &&  // Packing it keeps an infinity.
      is_one_of(last.scalar, {Scalar::kCast, Scalar::kQuantize}) &&
      std::ranges::none_of(
          last.arguments, [&](ExprId id) { return values_[id].empty() || region_.exprs[id].type == DataType::kF64; }) &&
      is_float(region_.exprs[last.arguments[0]].type);
  const bool saturates =
      narrows && last.scalar == Scalar::kQuantize && is_integer(store.type) && byte_size(store.type) == 1;
  for (int lane = first; lane < first + count && (saturates || (narrows && is_float(store.type))); ++lane) {
    const auto operand = [&](int k) { return values_[last.arguments[k]][lane]; };
    if (saturates) {
      lanes[lane] = str("scalar::quantize_unsaturated({}, {}, {})", operand(0), operand(1), operand(2));
    } else {
      lanes[lane] = last.scalar == Scalar::kCast ? operand(0) : str("{} / {}", operand(0), operand(1));
    }
  }
  const Lanes run(lanes.begin() + first, lanes.begin() + first + count);
  return saturates ? temporary("auto", str("saturated_bytes<{}>({})", type_name(store.type), join(run)))
                   : pack(store.type, run);
}

void Emitter::store(const lower::Store& store) {
  const int run = std::clamp(run_length(store.offset), 1, kWidestAccessBytes / byte_size(store.type));
  const std::string pointer = source_.pointer(store.buffer, store.type);
  for (int first = 0; first < points_.width; first += run) {
    const std::string vector = pack(store, first, run);
    std::vector<std::string> conditions;
    if (!points_.valid.empty()) conditions.push_back(points_.valid);
    for (const ExprId binding : lower::bindings_of(region_, store)) conditions.push_back(value(binding)[first]);
    source_.line("{}store_packed({} + {}, {});", conditions.empty() ? "" : str("if ({}) ", join(conditions, " && ")),
                 pointer, source_.index(located(store.offset, first)), vector);
  }
}

void Emitter::store_all() {
  for (const lower::Store& each : region_.stores) {
    value(each.value);
    for (const ExprId binding : lower::bindings_of(region_, each)) value(binding);
  }
  for (const lower::Store& each : region_.stores) store(each);
  for (const std::string& report : std::exchange(deferred_faults_, {})) source_.add_line(report);
}

int Emitter::run_length(const Dim& offset) {
  if (has_scattered_variable(offset)) return 1;
  const Dim first = located(offset, 0);
  const Dim step = located(offset, lane_) - first;
  if (step.is(0)) return 0;
  return step == lane_ ? static_cast<int>(std::gcd<int64_t>(first.known_multiple(), points_.width)) : 1;
}

bool Emitter::has_scattered_variable(const Dim& dim) {
  bool scattered = false;
  for (size_t id = 0; id < region_.exprs.size(); ++id) {
    const Expr& expr = region_.exprs[id];
    if (expr.kind != Expr::Kind::kBindIndex || !dim.uses_variable(expr.variable)) continue;
    value(static_cast<ExprId>(id));
    const std::vector<Dim>& variables = bound_variables_.at(expr.variable);
    scattered = scattered || std::ranges::count(variables, variables[0]) != points_.width;
  }
  return scattered;
}

Dim Emitter::located(const Dim& dim, const Dim& lane) {
  return dim.substitute([&](const ir::Atom& atom) -> std::optional<Dim> {
    if (atom.kind != ir::Atom::Kind::kVariable) return {};
    if (atom.variable >= static_cast<int>(points_.axes.size())) {
      return bound_variables_.at(atom.variable)[lane.is_constant() ? lane.value() : 0];
    }
    return atom.variable == points_.axis ? points_.axes[atom.variable] + lane : points_.axes[atom.variable];
  });
}

std::string Emitter::condition(ExprId guard, int lane) {
  if (guard == kNoExpr) return points_.valid;
  return points_.valid.empty() ? values_[guard][lane] : str("({}) && {}", points_.valid, values_[guard][lane]);
}

std::string Emitter::temporary(std::string_view type, const std::string& text) {
  const auto [entry, added] = temporaries_.try_emplace(str("{} {}", type, text));
  if (added) {
    entry->second = source_.fresh_name("v");
    source_.line("const {} {} = {};", type, entry->second, text);
  }
  return entry->second;
}

std::vector<ExprId> operands_of(const Region& region, ExprId id) {
  const Expr& expr = region.exprs[id];
  std::vector<ExprId> operands = expr.arguments;
  if (expr.guard != kNoExpr) operands.push_back(expr.guard);
  for (ExprId other = 0; has_index(expr) && other < id; ++other) {
    const Expr& binder = region.exprs[other];
    if (binder.kind == Expr::Kind::kBindIndex && expr.index.uses_variable(binder.variable)) operands.push_back(other);
  }
  return operands;
}

std::vector<bool> varies_along(const Region& region, int first, int last) {
  std::vector<bool> varies(region.exprs.size());
  for (ExprId id = 0; id < static_cast<ExprId>(varies.size()); ++id) {
    const Expr& expr = region.exprs[id];
    if (expr.kind == Expr::Kind::kReduce && first >= region.outer_axes()) continue;
    bool found = expr.kind == Expr::Kind::kAnchor;
    for (int axis = first; axis < last && has_index(expr); ++axis) found = found || expr.index.uses_variable(axis);
    for (const ExprId operand : operands_of(region, id)) found = found || varies[operand];
    varies[id] = found;
  }
  return varies;
}

std::vector<ExprId> constant_loads(const Region& region, const std::vector<lower::Buffer>& buffers) {
  std::vector<bool> early(region.exprs.size());
  std::vector<ExprId> loads;
  for (ExprId id = 0; id < static_cast<ExprId>(early.size()); ++id) {
    const Expr& expr = region.exprs[id];
    const bool is_load = expr.kind == Expr::Kind::kLoad;
    const bool is_pure =
        expr.kind == Expr::Kind::kLiteral || expr.kind == Expr::Kind::kIndex || expr.kind == Expr::Kind::kScalar;
    early[id] = (is_pure || (is_load && expr.buffer >= 0 && buffers[expr.buffer].is_constant())) &&
                std::ranges::all_of(operands_of(region, id), [&](ExprId operand) { return bool{early[operand]}; });
    if (early[id] && is_load) loads.push_back(id);
  }
  return loads;
}

}  // namespace cam::cuda
