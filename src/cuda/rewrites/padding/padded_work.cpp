// Going forward from each attention shows where the tokens lie. Going back from the results, a node then joins the
// padded work if all its users have, or are readers, and agree on its layout.
#include "cuda/rewrites/padding/padded_work.h"

#include <algorithm>
#include <unordered_set>

#include "cuda/rewrites/padding/finite_values.h"
#include "cuda/tactics/flash_attention.h"
#include "passes/attention.h"
#include "passes/shapes.h"

namespace cam::cuda {
namespace {

using ir::Node;
using ir::Value;
using passes::AttentionValues;

int64_t typical_count(const ir::Shape& shape) { return ir::element_count(shape).typical(); }

// The sizes of its keys, if it has a bias for each key of each sequence, and heads that every kernel takes.
std::optional<Tokens> keys_of(const Node& node) {
  const auto* op = node.op.get_if<ir::Attention>();
  if (op == nullptr) return {};
  const AttentionValues in(*op, node.inputs);
  const Tokens tokens{in.k.dim(0), in.k.dim(2)};
  const auto is_narrow = [](Value x) { return x.dim(3).is_constant() && x.dim(3).value() <= kWideHead; };
  if (!in.bias || in.bias->rank() != 4 || in.bias->dim(0) != tokens.batch || in.bias->dim(3) != tokens.length)
    return {};
  if (in.spans && (!in.spans->dim(3).is(ir::KeySpan::kNumbers) || (in.sinks && in.spans->dim(2).is(1)))) return {};
  if (tokens.length.range().max < 2 || tokens.batch.is(0) || in.bias->type() == DataType::kF64) return {};
  return is_narrow(in.k) && is_narrow(in.v) ? std::optional(tokens) : std::nullopt;
}

bool is_whole_axis(const Digit& digit, Value x) { return x.dim(digit.axis) == digit.size; }

std::optional<TokenMask> mask_of_product(const Reader& reader) {
  const Node& node = *reader.node;
  const int rank = node.output().rank();
  const auto summed_axis = [&](size_t k) {
    return k == 0 || node.op.get<ir::MatMul>().transpose_b ? rank - 1 : rank - 2;
  };
  const size_t other = 1 - reader.operand;
  Layout layout = reader.layout;
  if (node.inputs[1].rank() != rank || layout.back().axis != summed_axis(reader.operand)) return {};
  if (layout.size() > 1 && layout[0].axis >= rank - 2) return {};
  layout.back().axis = summed_axis(other);
  return TokenMask{node.inputs[other], layout};
}

class Finder {
 public:
  Finder(const ir::Block& block, const Tokens& tokens) : work_{.tokens = tokens}, heads_(layout_of_heads(tokens)) {
    for (const auto& node : block.nodes) look_forward(*node);
    for (const Value result : block.results) want(result, {});
    std::for_each(block.nodes.rbegin(), block.nodes.rend(), [&](const auto& node) { look_back(*node); });
    std::erase_if(work_.readers, [&](const Reader& reader) {
      return !work_.layouts.contains(reader.node->inputs[reader.operand].node);
    });
    std::erase_if(work_.entries, [&](const PaddedEntry& entry) { return work_.layouts.contains(entry.value.node); });
  }

  PaddedWork result() && { return std::move(work_); }

 private:
  bool is_attended(Value x) const { return attended_.contains(x.node); }
  bool is_mask(Value x) const { return from_inputs_.contains(x.node) && !is_attended(x); }

  bool hides_keys(const Node& node) const {
    return keys_of(node) == work_.tokens && is_mask(node.inputs[3]) &&
           std::none_of(node.inputs.begin() + 3, node.inputs.end(), [&](Value x) { return is_attended(x); });
  }
  bool is_self_attention(const Node& node) const {
    return hides_keys(node) && node.inputs[0].dim(2) == work_.tokens.length;
  }

  // All its queries must see the same keys.
  bool is_key_reader(const Node& node) const {
    if (!hides_keys(node) || is_self_attention(node) || node.op.get<ir::Attention>().causal) return false;
    const auto is_heads = [&](Value x) { return found_.contains(x.node) && found_.at(x.node) == heads_; };
    return is_heads(node.inputs[1]) && is_heads(node.inputs[2]) &&
           std::all_of(node.inputs.begin() + 3, node.inputs.end(),
                       [](Value x) { return x.rank() == 0 || x.dim(2).is(1); });
  }

  void look_forward(const Node& node) {
    const auto follows = [&](const std::unordered_set<const Node*>& nodes) {
      return std::ranges::any_of(node.inputs, [&](Value x) { return nodes.contains(x.node); });
    };
    if (node.op.is<ir::Parameter>() || follows(from_inputs_)) from_inputs_.insert(&node);
    if (node.op.is<ir::Attention>() || follows(attended_)) attended_.insert(&node);
    if (is_self_attention(node)) found_[&node] = heads_;
    for (size_t k = 0; k < token_operands(node) && !found_.contains(&node); ++k) {
      const auto operand = found_.find(node.inputs[k].node);
      if (operand == found_.end()) continue;
      if (const std::optional<Layout> layout = layout_after(node, operand->second)) found_[&node] = *layout;
    }
  }

  bool needs_few_tokens(const Reader& reader) const {
    const Node& node = *reader.node;
    const Value x = node.inputs[reader.operand];
    const Digit& position = reader.layout.back();
    if (const auto* slice = node.op.get_if<ir::Slice>()) {
      const ir::Dim& count = slice->shape[position.axis];
      return is_whole_axis(position, x) &&
             (count.is(1) || (slice->steps[position.axis] == 1 && 2 * count.typical() <= position.size.typical()));
    }
    if (const auto* gather = node.op.get_if<ir::Gather>()) {
      return reader.operand == 0 && gather->sources[position.axis] == ir::kIndexed &&
             2 * typical_count(gather->shape) <= typical_count(x.shape()) &&
             std::none_of(node.inputs.begin() + 1, node.inputs.end(), [&](Value index) { return is_attended(index); });
    }
    const std::optional<TokenMask> mask = mask_of(reader);
    return mask && is_mask(mask->value) && varies_with(mask->value, mask->layout.back()) &&
           typical_count(mask->value.shape()) < typical_count(x.shape());
  }

  // With no layout, all of it is wanted.
  void want(Value x, const std::optional<Layout>& layout) {
    const auto [place, is_first] = wanted_.try_emplace(x.node, layout);
    if (!is_first && place->second != layout) place->second.reset();
  }

  // The layout of its operands, if it is padded work.
  std::optional<Layout> join(const Node& node) {
    const std::optional<Layout> layout = node.outputs.size() == 1 ? wanted_[&node] : std::nullopt;
    if (!layout || early_.contains(&node)) return {};
    const bool attends = is_self_attention(node) && *layout == heads_;
    if (!attends && !keeps_finite(node)) return {};
    std::optional<Layout> before = attends ? layout : layout_before(node, *layout);
    if (before) work_.layouts[&node] = *layout;
    if (attends) work_.attentions.push_back(&node);
    return before;
  }

  std::optional<Layout> read(const Node& node, size_t k) {
    const auto found = found_.find(node.inputs[k].node);
    if (found == found_.end() || node.outputs.empty() || !needs_few_tokens({&node, k, found->second})) return {};
    return work_.readers.emplace_back(Reader{&node, k, found->second}).layout;
  }

  // An operand that is the same for all tokens does to the real ones what it does to the padding, unless it is chosen.
  void note_operand(const Node& node, Value x, const Layout& layout) {
    const bool varies = std::ranges::any_of(layout, [&](const Digit& digit) { return varies_with(x, digit); });
    if (!is_float(x.type()) || !(varies || passes::is_scalar(node.output(), ir::Scalar::kSelect))) return;
    const PaddedEntry entry{x, layout};
    if (taken_.insert(x.node).second || std::ranges::count(work_.entries, entry) == 0) work_.entries.push_back(entry);
  }

  void look_back(const Node& node) {
    const std::optional<Layout> before = join(node);
    const bool is_early = !before && (early_.contains(&node) || taken_.contains(&node));
    const bool reads_keys = !before && !is_early && is_key_reader(node);
    if (reads_keys) work_.key_readers.push_back(&node);
    for (size_t k = 0; k < node.inputs.size(); ++k) {
      const Value x = node.inputs[k];
      if (is_early) early_.insert(x.node);
      if (before && k < (node.op.is<ir::Attention>() ? 3 : token_operands(node))) {
        const bool has_tokens = std::ranges::all_of(*before, [&](const Digit& digit) { return varies_with(x, digit); });
        want(x, has_tokens ? before : std::nullopt);
        note_operand(node, x, *before);
      } else if (reads_keys && (k == 1 || k == 2)) {
        want(x, heads_);
        note_operand(node, x, heads_);
      } else {
        want(x, before ? std::nullopt : read(node, k));
      }
    }
  }

  PaddedWork work_;
  const Layout heads_;
  std::unordered_set<const Node*> from_inputs_, attended_;
  std::unordered_set<const Node*> taken_;  // It is an entry, unless it is padded work itself.
  std::unordered_set<const Node*> early_;  // An entry needs it, so it runs before the tokens are ordered.
  std::unordered_map<const Node*, Layout> found_;
  std::unordered_map<const Node*, std::optional<Layout>> wanted_;
};

}  // namespace

std::optional<TokenMask> mask_of(const Reader& reader) {
  const Node& node = *reader.node;
  if (node.op.is<ir::MatMul>()) return mask_of_product(reader);
  if (passes::is_scalar(node.output(), ir::Scalar::kMul))
    return TokenMask{passes::unexpanded(node.inputs[1 - reader.operand]), reader.layout};
  if (passes::is_scalar(node.output(), ir::Scalar::kSelect) && reader.operand > 0)
    return TokenMask{passes::unexpanded(node.inputs[0]), reader.layout, reader.operand == 2};
  return {};
}

std::vector<Tokens> attended_tokens(const ir::Block& block) {
  std::vector<Tokens> all;
  for (const auto& node : block.nodes) {
    const std::optional<Tokens> tokens = keys_of(*node);
    if (tokens && std::ranges::count(all, *tokens) == 0) all.push_back(*tokens);
  }
  return all;
}

PaddedWork find_padded_work(const ir::Block& block, const Tokens& tokens) { return Finder(block, tokens).result(); }

}  // namespace cam::cuda
