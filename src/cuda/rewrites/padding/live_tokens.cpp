// A token is live if a reader wants it or some query may see it. A low bias hides a key only beside another key that
// is plainly seen, so each live token must plainly see itself. Otherwise its whole sequence is live. So is one in
// which some token may not be finite.
#include "cuda/rewrites/padding/live_tokens.h"

#include <algorithm>
#include <cmath>

#include "cuda/rewrites/padding/finite_values.h"
#include "cuda/rewrites/padding/hiding_bias.h"
#include "passes/attention.h"
#include "passes/shapes.h"

namespace cam::cuda {
namespace {

using ir::Dim;
using ir::Node;
using ir::Reduction;
using ir::Scalar;
using ir::Shape;
using ir::Value;

// What some attentions with the same masks have in common.
struct Masking {
  Value bias, spans;
  bool is_causal = false, empty_is_nan = false;

  bool operator==(const Masking&) const = default;
  bool is_same_for_queries() const { return !is_causal && bias.dim(2).is(1) && (!spans || spans.dim(2).is(1)); }
};

// For each key.
struct Sight {
  Value may_be_seen;
  Value is_plainly_seen;  // By its own query, or by all if they are alike.
  Value spoils;           // It may give NaN, which no later mask removes.
};

// Every value here has rank 4 and broadcasts to [batch, 1, 1, length].
class Writer {
 public:
  Writer(ir::Builder& b, const PaddedWork& work) : b_(b), work_(work), length_(work.tokens.length) {}

  Value live() {
    Value wanted, spoilt;
    for (const Reader& reader : work_.readers) wanted = either(wanted, wanted_by(reader));
    for (const Sight& sight : sights_of(work_.key_readers))
      wanted = either(wanted, either(sight.may_be_seen, negated(any(sight.is_plainly_seen))));
    const std::vector<Sight> sights = sights_of(work_.attentions);
    Value used = wanted;
    for (const Sight& sight : sights) used = either(used, sight.may_be_seen);
    Value live = used;
    for (const Sight& sight : sights) {
      live = either(live, any(both(used, negated(sight.is_plainly_seen))));
      spoilt = either(spoilt, sight.spoils);
    }
    for (const PaddedEntry& entry : work_.entries) {
      if (!is_surely_finite(entry.value)) spoilt = either(spoilt, any(is_extraordinary(entry)));
    }
    return b_.expand(either(both(live, any(wanted)), spoilt), {work_.tokens.batch, 1, 1, length_});
  }

 private:
  Value apply(Scalar scalar, Value x, Value y) const { return b_.pointwise(scalar, {x, y}); }
  Value either(Value x, Value y) const { return x && y ? apply(Scalar::kOr, x, y) : x ? x : y; }
  Value both(Value x, Value y) const { return apply(Scalar::kAnd, x, y); }
  Value negated(Value x) const { return b_.pointwise(Scalar::kNot, {x}); }
  Value real(double number) const { return b_.scalar(DataType::kF32, number); }
  Value position() const { return b_.iota(length_, 3, 4); }
  Value any(Value x) const { return reduced(Reduction::kMax, x, {3}); }
  Value is_within(Value first, Value end) const {
    return both(apply(Scalar::kLessEqual, first, position()), apply(Scalar::kLess, position(), end));
  }

  Value reduced(Reduction reduction, Value x, ir::Axes axes) const {
    std::erase_if(axes, [&](int axis) { return x.dim(axis).is(1); });
    return b_.reduce(reduction, x, axes);
  }

  // Whether any of a token's elements is set.
  Value by_token(Value flags, const Layout& layout) const {
    const Split split = split_digits(flags.shape(), layout);
    flags = reduced(Reduction::kMax, b_.reshape(flags, split.shape), split.other_axes);
    const bool has_sequences = layout.size() > 1 && split.digit_axes[0] >= 0;
    const bool has_positions = split.digit_axes.back() >= 0;
    if (has_positions) flags = b_.move_axis(flags, split.digit_axes.back(), flags.rank() - 1);
    return b_.reshape(flags, {has_sequences ? work_.tokens.batch : Dim(1), 1, 1, has_positions ? length_ : Dim(1)});
  }

  Value is_extraordinary(const PaddedEntry& entry) const {
    const Value size = b_.pointwise(Scalar::kAbs, {b_.cast(entry.value, DataType::kF32)});
    return by_token(negated(apply(Scalar::kLessEqual, size, real(kLargestOrdinary))), entry.layout);
  }

  // ---- Readers

  Value wanted_by(const Reader& reader) const {
    if (const std::optional<TokenMask> mask = mask_of(reader)) return unmasked(*mask);
    const auto* slice = reader.node->op.get_if<ir::Slice>();
    if (slice == nullptr) return gathered(reader);
    const int axis = reader.layout.back().axis;
    return is_within(b_.dim_value(slice->starts[axis]), b_.dim_value(slice->starts[axis] + slice->shape[axis]));
  }

  Value unmasked(const TokenMask& mask) const {
    const Value is_set = b_.cast(mask.value, DataType::kBool);
    return by_token(mask.is_inverted ? negated(is_set) : is_set, mask.layout);
  }

  Value gathered(const Reader& reader) const {
    const Node& node = *reader.node;
    const auto& gather = node.op.get<ir::Gather>();
    Value token = b_.dim_value(0);
    for (const Digit& digit : reader.layout) {
      const int source = gather.sources[digit.axis];
      const auto earlier = std::count(gather.sources.begin(), gather.sources.begin() + digit.axis, ir::kIndexed);
      const Value place = source == ir::kIndexed ? b_.cast(passes::unexpanded(node.inputs[1 + earlier]), DataType::kI64)
                                                 : b_.iota(gather.shape[source], source, node.output().rank());
      const Value inside = apply(Scalar::kMod, place, b_.dim_value(digit.inner * digit.size));
      token = apply(Scalar::kAdd, apply(Scalar::kMul, token, b_.dim_value(digit.size)),
                    apply(Scalar::kDiv, inside, b_.dim_value(digit.inner)));
    }
    const Shape flat{ir::element_count(token.shape())};
    const Value marks = b_.add(ir::Scatter{{ir::kIndexed}}, {b_.expand(real(0), {work_.tokens.count()}),
                                                             b_.expand(real(1), flat), b_.reshape(token, flat)});
    return b_.reshape(b_.cast(marks, DataType::kBool), {work_.tokens.batch, 1, 1, length_});
  }

  // ---- Attention

  // A sum is bounded term by term, since its terms are often far smaller than it.
  template <class Bound>
  Value bound_of(Value bias, const Bound& bound) const {
    if (!passes::is_scalar(bias, Scalar::kAdd) || bias.rank() == 0 || (bias.dim(1).is(1) && bias.dim(2).is(1)))
      return bound(b_.cast(b_.with_rank(passes::unexpanded(bias), 4), DataType::kF32));
    return apply(Scalar::kAdd, bound_of(bias.node->inputs[0], bound), bound_of(bias.node->inputs[1], bound));
  }

  // What each query has for its own key.
  Value diagonal(Value x) const {
    if (x.dim(2).is(1)) return x;
    const Shape shape{x.dim(0), x.dim(1), 1, length_};
    if (x.dim(3).is(1)) return b_.reshape(x, shape);
    return b_.add(ir::Gather{{0, 1, ir::kIndexed, 3}, shape}, {x, position()});
  }

  Value is_in_own_span(Value spans) const {
    const auto number = [&](int k) { return b_.cast(diagonal(b_.slice(spans, 3, k, 1)), DataType::kI64); };
    const Value is_even = apply(Scalar::kEqual, number(2), b_.dim_value(static_cast<int64_t>(ir::Scoring::kEven)));
    return both(is_within(number(0), number(1)), negated(is_even));
  }

  Sight sight_of(const Masking& masking, double hiding) const {
    const Value highest = bound_of(masking.bias, [&](Value x) { return reduced(Reduction::kMax, x, {1, 2}); });
    Value own = bound_of(masking.bias, [&](Value x) { return reduced(Reduction::kMin, diagonal(x), {1}); });
    if (masking.spans) own = b_.pointwise(Scalar::kSelect, {is_in_own_span(masking.spans), own, real(-INFINITY)});
    Sight sight{negated(apply(Scalar::kLessEqual, highest, real(hiding))),
                apply(Scalar::kLess, real(hiding / kPlainFraction), own),
                any(negated(apply(Scalar::kLess, highest, real(INFINITY))))};
    if (masking.empty_is_nan) {
      const Value is_finite = apply(Scalar::kLess, real(-INFINITY), own);
      sight.spoils =
          either(sight.spoils, masking.is_same_for_queries() ? negated(any(is_finite)) : any(negated(is_finite)));
    }
    return sight;
  }

  std::vector<Sight> sights_of(const std::vector<const Node*>& attentions) const {
    std::vector<Masking> maskings;
    std::vector<double> hidings;
    for (const Node* node : attentions) {
      const auto& op = node->op.get<ir::Attention>();
      const passes::AttentionValues in(op, node->inputs);
      const Masking masking{*in.bias, in.spans.value_or(Value{}), op.causal, op.empty_is_nan};
      const auto place = std::ranges::find(maskings, masking) - maskings.begin();
      if (place == std::ssize(maskings)) {
        maskings.push_back(masking);
        hidings.push_back(0);
      }
      hidings[place] = std::min(hidings[place], hiding_bias(*node));
    }
    std::vector<Sight> sights;
    for (size_t k = 0; k < maskings.size(); ++k) sights.push_back(sight_of(maskings[k], hidings[k]));
    return sights;
  }

  ir::Builder& b_;
  const PaddedWork& work_;
  const Dim length_;
};

}  // namespace

Value live_tokens(ir::Builder& b, const PaddedWork& work) { return Writer(b, work).live(); }

}  // namespace cam::cuda
