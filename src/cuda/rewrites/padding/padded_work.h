// Finds the part of a graph whose results matter only for some tokens.
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "cuda/rewrites/padding/token_layout.h"

namespace cam::cuda {

// A node outside that part which needs only some tokens of one operand: a Slice, a Gather, or a masked operator.
struct Reader {
  const ir::Node* node = nullptr;
  size_t operand = 0;
  Layout layout;
};

// A reader needs the tokens for which some element of `value` is not zero or, if `is_inverted`, is zero.
struct TokenMask {
  ir::Value value;
  Layout layout;
  bool is_inverted = false;
};

// That of a multiplication, a selection, or a product that sums over positions.
std::optional<TokenMask> mask_of(const Reader& reader);

// Floats that the padded work takes from outside, and through which a NaN could reach some tokens and not others.
struct PaddedEntry {
  ir::Value value;
  Layout layout;

  bool operator==(const PaddedEntry&) const = default;
};

// What decides which tokens matter, a bias, an entry, or a reader's mask or indices, never depends on a node of
// `layouts`. If the entries and the weights are finite, so are those nodes.
struct PaddedWork {
  Tokens tokens;
  // The layout of each node's result. Such a node treats each token alone, or is one of `attentions`.
  std::unordered_map<const ir::Node*, Layout> layouts;
  std::vector<const ir::Node*> attentions;   // Of the tokens over themselves.
  std::vector<const ir::Node*> key_readers;  // Attention of other queries over the tokens.
  std::vector<Reader> readers;
  std::vector<PaddedEntry> entries;
};

// The sizes of each attention that padding may be hidden from, once each.
std::vector<Tokens> attended_tokens(const ir::Block& block);

// The block has no nested ones.
PaddedWork find_padded_work(const ir::Block& block, const Tokens& tokens);

}  // namespace cam::cuda
