#include "onnx/joined_axes.h"

#include <algorithm>
#include <set>
#include <utility>

#include "onnx/importer.h"
#include "onnx/requirements.h"

namespace cam::onnx {
namespace {

// Each trial imports the whole model.
constexpr size_t kMostForAllSubsets = 4;
constexpr size_t kMostSingles = 8;

using Members = std::set<int>;  // Sizes as the model declares them.

Members members_of(int size, const Signature& declared, const Signature& joined) {
  Members members;
  for (size_t input = 0; input < joined.inputs.size(); ++input) {
    for (size_t axis = 0; axis < joined.inputs[input].axes.size(); ++axis) {
      if (joined.inputs[input].axes[axis].size == size) members.insert(declared.inputs[input].axes[axis].size);
    }
  }
  return members;
}

std::vector<Members> subsets_to_try(const Members& members) {
  const std::vector<int> all(members.begin(), members.end());
  std::vector<Members> subsets;
  if (all.size() > kMostForAllSubsets) {
    for (size_t k = 0; k < std::min(all.size(), kMostSingles); ++k) subsets.push_back({all[k]});
    return subsets;
  }
  for (unsigned chosen = 1; chosen + 1 < 1U << all.size(); ++chosen) {
    Members& subset = subsets.emplace_back();
    for (size_t k = 0; k < all.size(); ++k) {
      if ((chosen >> k & 1) != 0) subset.insert(all[k]);
    }
  }
  return subsets;
}

// The builder lets a size that is typically 1 broadcast to one that is not. The new size comes last.
Signature parted(Signature joined, const Signature& declared, int size, const Members& apart) {
  Size& rest = joined.sizes[size];
  Extent extent{.min = 1, .opt = std::max<int64_t>(rest.in_profile(0).opt, 2), .max = 2};
  for (size_t profile = 0; profile < joined.profile_count; ++profile) {
    extent.max = std::max(extent.max, rest.in_profile(profile).max);
  }
  rest.given.assign(joined.profile_count, extent);
  extent.opt = 1;
  joined.sizes.push_back({.name = "apart", .given = {joined.profile_count, std::nullopt}, .free = extent});
  for (size_t input = 0; input < joined.inputs.size(); ++input) {
    for (size_t axis = 0; axis < joined.inputs[input].axes.size(); ++axis) {
      Slot& slot = joined.inputs[input].axes[axis];
      if (slot.size == size && apart.contains(declared.inputs[input].axes[axis].size))
        slot.size = static_cast<int>(joined.sizes.size()) - 1;
    }
  }
  return joined;
}

// --max-batch gives all leading axes one size, whatever the model calls them.
Signature as_named(const Model& model, ImportOptions options, const Signature& given) {
  if (std::exchange(options.max_batch, 0) == 0) return given;
  Obstacles obstacles;
  Signature named = make_signature(model, options, obstacles);
  return obstacles.empty() && named.sizes.size() > given.sizes.size() ? named : given;
}

}  // namespace

void for_each_parting(const Model& model, const ImportOptions& options, const ir::Graph& imported,
                      const std::function<void(const ir::Graph&, ir::SymbolId apart)>& visit) {
  Obstacles obstacles;
  Signature joined = make_signature(model, options, obstacles);
  const Signature declared = as_named(model, options, joined);
  if (!obstacles.empty() || imported.profiles[0].size() >= declared.sizes.size()) return;
  Weights weights(model);
  std::vector<std::string> warnings;
  for (int round = 1; round < kMostRounds; ++round) {
    if (!refine(joined, Importer(model, options, joined, weights).run(), warnings)) break;
  }
  for (int size = 0; size < std::ssize(joined.sizes); ++size) {
    for (const Members& apart : subsets_to_try(members_of(size, declared, joined))) {
      const Signature trial = parted(joined, declared, size, apart);
      Importer importer(model, options, trial, weights);
      ir::Graph graph = importer.run();
      if (!importer.obstacles().empty()) continue;
      prune(graph);
      visit(graph, static_cast<ir::SymbolId>(joined.sizes.size()));
    }
  }
}

}  // namespace cam::onnx
