// Gives items their places in memory as users ask for them, and lists the writes that those places need.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "lower/fusion.h"
#include "lower/strides.h"

namespace cam::lower {

// Identifies a constant's bytes.
using TensorKey = std::pair<const std::byte*, int64_t>;
inline TensorKey key_of(const Tensor& tensor) { return {tensor.data(), tensor.byte_count()}; }

struct Write {
  enum class Kind : uint8_t {
    kByGroup,    // The item's group stores it.
    kByOwnLoop,  // A stored item's loop region stores it.
    kBySpecial,  // Its anchor has `view` as an output.
    kCopy,       // A new loop region reads the item as any user would.
    kParts,      // A new loop region fills the Concat from operand `first` up to operand `end`, which `view` covers.
  };

  Kind kind = Kind::kCopy;
  ItemId item = 0;
  View view;
  size_t first = 0, end = 0;
};

class Placement {
 public:
  // Places the sinks and the stored Concats first, so that other users can read the values there.
  Placement(ItemList& list, const Fusion& fusion, const std::vector<Tensor>& weights, const ScheduleCosts& costs);

  // Whether users load the item, as opposed to recomputing it.
  bool is_loaded(ItemId id) const;
  // Requires is_loaded(id).
  View locate(ItemId id);
  // The item, reshaped to `shape`, where an anchor can read it.
  View operand(ItemId id, const Shape& shape, Strides rule);
  void place(ItemId id, const View& view, bool is_overwritten = false);

  std::optional<Write> next_write();

 private:
  struct Target {
    ItemId item = 0;
    View view;
    Shape echoes;  // Behind an Expand: how far from the view each further copy is.
  };

  const Item& item(ItemId id) const { return list_.items[id]; }
  bool has_own_home(ItemId id) const;
  bool is_there_already(ItemId id, const View& view) const;
  bool can_write(ItemId id, const View& view, bool is_overwritten) const;
  std::optional<Target> step_behind(const Target& target) const;
  std::optional<Target> find_writer(ItemId id, View view, bool is_overwritten) const;
  void write(const Target& target, bool is_overwritten);
  void write(ItemId id, const View& view, bool is_overwritten);
  void assemble(ItemId concat, const View& view);
  bool is_already_assembled(ItemId concat);
  std::optional<View> find_operand(ItemId id, const Shape& shape, Strides rule);
  View constant_view(const Item& constant);

  ItemList& list_;
  const Fusion& fusion_;
  ScheduleCosts costs_;
  std::map<TensorKey, int32_t> weight_places_;
  std::map<std::pair<TensorKey, DataType>, BufferId> constant_buffers_;
  std::vector<std::vector<View>> homes_;   // By item: where its own producer puts it.
  std::vector<std::vector<View>> copies_;  // By item: where it was put for an anchor.
  std::deque<Write> writes_;
};

}  // namespace cam::lower
