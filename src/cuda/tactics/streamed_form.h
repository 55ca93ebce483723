// The work that one launch of kernels/streamed_product.cuh can do:
//
//   a norm of the rows  ->  a product  ->  a twin product, or loops that combine columns in pairs
//
// Only the product is needed. A twin gates its result with the product's. The loops rotate queries and keys and write
// caches, or gate one half of the columns with the other.
#pragma once

#include <optional>
#include <vector>

#include "cuda/tactics/weight_ring.h"

namespace cam::cuda {

constexpr int64_t kMostStreamedRows = 16;

// A loop over the product's result, each of whose points is done by the thread that has one of the sums that it reads.
struct Follower {
  struct Axis {
    int axis = 0;
    int64_t stride = 0;  // In columns.
  };

  lower::Region region;           // With one store.
  std::vector<int> row_axes;      // These count the rows, the slowest first.
  std::vector<Axis> column_axes;  // The slowest first.
  int64_t first_column = 0;
  std::vector<int> free_axes;  // One thread does all the points along these.
};

// It points into the region that it was made from.
struct StreamedForm {
  lower::PackedProduct product;
  const lower::Region* region = nullptr;  // Of the product. With a twin or followers, they alone read its one store.
  std::optional<lower::Region> norm;      // Over [rows] and [depth].
  std::optional<lower::PackedProduct> twin;
  const lower::Region* twin_region = nullptr;
  std::vector<Follower> followers;
  int64_t pairing = 8;  // The distance between the two halves of a tile.

  bool hands_over() const { return twin || !followers.empty(); }
  int64_t tiles() const { return ceil_div(product.columns, twin ? 8 : 16); }
};

// Of a lone product or of a chain.
std::optional<StreamedForm> as_streamed(const lower::Region& region, const std::vector<lower::Buffer>& buffers);

// Whether some buffer is updated in place, which marks a model that decodes.
bool has_caches(const std::vector<lower::Buffer>& buffers);

// Whether the model decodes, and reading weights is most of a step: none stay in L2 from one to the next, and a layer,
// which has two caches, has so many that they take longer than its kernels' latency.
bool waits_for_memory(const Problem& problem);

// Whether it is a large product of a decoder's step, on a GPU where each kernel starts while the one before still runs.
// Streaming then wins by what its neighbours gain, which timing it alone cannot show.
bool is_best_streamed(const Problem& problem);
// Likewise for the step's attention, which fetches its keys while the product before it runs.
bool is_best_split(const Problem& problem);

}  // namespace cam::cuda
