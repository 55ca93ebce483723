// What the ways to scatter share: the roles of the updates' axes, the region that fills the result first, and a launch
// of kernels/scatter.cuh.
#pragma once

#include <array>
#include <functional>
#include <optional>

#include "cuda/codegen/kernel_source.h"
#include "cuda/tactics/workload.h"

namespace cam::cuda::scatter {

constexpr int kThreads = 256;
constexpr int kStretch = 64;

struct Job {
  const lower::Anchor& anchor;
  // If there is one, the scatter does its work too. It stores to each element of the result, in order.
  const lower::Region* fill = nullptr;

  const lower::View& updates() const { return anchor.inputs[1]; }
  const lower::View& result() const { return anchor.outputs[0]; }
  ir::Combine combine() const { return anchor.op.get<ir::Scatter>().combine; }
  const ir::Axes& sources() const { return anchor.op.get<ir::Scatter>().sources; }
};

// What a launch needs beyond kernels/scatter.cuh.
struct Method {
  int threads = kThreads, blocks_per_sm = 0;
  std::function<void(KernelSource&)> define;
};

// An axis of the updates either addresses the data (a row if indices vary along it, else a slice), or does not.
enum Role : uint8_t { kRow, kPosition, kSlice };

struct Layout {
  std::vector<Role> roles;
  std::array<Shape, 3> extents;
  Shape indexed;  // The sizes of the data's indexed axes.
  int width = 1;  // The elements of a slice, which `extents` counts as one.

  Dim count(Role role) const { return ir::element_count(extents[role]); }
  Shape counts() const { return {count(kRow), count(kPosition), count(kSlice)}; }
};

Layout layout_of(const lower::Anchor& anchor, int most_bytes = 16);
Dim place_count(const Layout& layout);
bool is_dense(const lower::View& view);

// ---- Pieces of source

std::string address_of(KernelSource& source, const lower::View& view, const std::vector<Dim>& place);
// Declares `inside`, and `indices`, which are those of the update at `place`, counted from the start of their axes.
void load_indices(KernelSource& source, const lower::Anchor& anchor, const std::vector<Dim>& place);
// Element, Value, report_bad_index(p) and combined(old, update).
void define_basics(KernelSource& source, const lower::Anchor& anchor);
// Ends a function by returning what the fill gives `width` elements, from the multiple of it that `place` holds.
void return_filled(KernelSource& source, const lower::Region& fill, std::string_view place, int width);
// `call` gives the kernel's one statement.
Launch finish(KernelSource& source, const Dim& blocks, const std::function<std::string(KernelSource&)>& call,
              const Method& method);

// A launch of `items` threads over kernels/scatter.cuh.
Launch describe(const lower::Anchor& anchor, const Layout& layout, const Dim& items,
                const std::function<std::string(KernelSource&)>& call, const Method& method = {});

// ---- The ways

// `applying` is the work of applying the updates once they are in order.
std::optional<Offer> piles_offer(const Problem& problem, const Layout& layout, const Workload& applying);
// These can do a fill's work too.
Offers owners_offers(const Problem& problem, const Job& job);
Offers totals_offers(const Problem& problem, const Job& job);

}  // namespace cam::cuda::scatter
