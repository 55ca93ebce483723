// Products of so few rows that reading the weights is all the work, as in a language model that decodes a token.
#include <algorithm>
#include <bit>
#include <memory>

#include "cuda/tactics/families.h"
#include "cuda/tactics/streamed_source.h"
#include "cuda/tactics/workload.h"

namespace cam::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / 32;
constexpr int kMostRowsWithoutMma = 8;
constexpr int64_t kMostPasses = 4;  // Past this the tactic cannot win, so it is not priced.
// More of x than this is read where it lies, which leaves room for the next kernel to start.
constexpr int64_t kMostCopiedBytes = 40 << 10;
// Below this, a lone product of plain weights is over before a ring has filled.
constexpr double kLeastPlainBytes = 1 << 18;
// What filling the ring costs one row of plain weights, where matrix_vector starts at once. Timed on an H200.
constexpr double kLoneRowStartUs = 0.6;
// What a block with an SM to itself leaves for one of the next kernel: three slots a warp, and this much for each row.
constexpr int kNextRingBytes = kWarps * 3 * 16 * kRingStepBytes, kNextRowBytes = 8 << 10;

struct Config {
  int rows, split, ring, blocks_per_sm;
  int least_shared_bytes = 0;
};

class Streamer {
 public:
  Streamer(const Problem& problem, StreamedForm form) : problem_(problem), form_(std::move(form)) {}

  // As many as one pass over the weights serves.
  int rows() const {
    if (product().op.routed) return 1;
    const int64_t most = runs_on_tensor_cores(product(), problem_.target) ? kMostStreamedRows : kMostRowsWithoutMma;
    auto count = static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(problem_.at(product().rows), 1, most)));
    while (count > 1 && shared_bytes({count, kWarps, 2, 1}) > problem_.target.shared_bytes_per_block) count /= 2;
    return count;
  }

  int64_t passes(int rows) const { return ceil_div(problem_.at(product().rows), rows); }

  // Each team should have a tile, and beyond that, several steps between its barriers.
  int split(int rows) const {
    const int64_t steps = ceil_div(product().row_bytes, kRingStepBytes);
    const int64_t tiles = form_.tiles() * passes(rows);
    int warps = kWarps;
    while (warps > std::max(rows / 2, 1) &&
           (warps >= 2 * steps || (steps < 4 * warps && tiles > int64_t{problem_.target.sm_count} * kWarps / warps))) {
      warps /= 2;
    }
    return warps;
  }

  // There is one choice, because what counts is how much room it leaves the kernels on either side, and a kernel that
  // is timed alone cannot show that. Decoding narrow weights needs warps more than it needs bytes in flight.
  Config configure(int rows) const {
    const bool has_few_registers =
        runs_on_tensor_cores(product(), problem_.target) && rows <= (product().zeros ? 4 : 8);
    const bool is_alone = !has_few_registers || form_.tiles() * passes(rows) <= problem_.target.sm_count;
    Config config{rows, split(rows), product().scales ? 2 : 3, has_few_registers ? 2 : 1};
    if (is_alone && (product().scales || !has_few_registers)) config.ring = 4;
    if (has_few_registers && reads_once(rows) && problem_.target.has_dependent_launch()) share_card(config);
    while (config.ring > 2 && shared_bytes(config) > problem_.target.shared_bytes_per_block) --config.ring;
    return config;
  }

  int shared_bytes(const Config& config) const {
    const int sums = 2 * kWarps * config.rows * 16 + kThreads + (has_lone_row(config.rows) ? octets() : 0);
    return std::max(
        kWarps * config.ring * ring_slot_bytes(product()) + 4 * sums + config.rows * staged_row_bytes(config.rows),
        config.least_shared_bytes);
  }

  double price(const Config& config) const {
    const double bytes = matrix_bytes(product()) * (form_.twin ? 2 : 1);
    const auto times = static_cast<double>(passes(config.rows));
    const auto blocks = static_cast<double>(grid_blocks(config));
    const double weights = static_cast<double>(form_.tiles() * 16) * static_cast<double>(product().depth);
    const bool has_mma = runs_on_tensor_cores(product(), problem_.target);
    const double for_each_weight = (product().scales ? 2 : 0.5) + (has_mma ? 0 : 1.0 + config.rows);
    const bool is_lone_row =
        config.rows == 1 && !product().scales && !product().op.routed && problem_.region.stages.empty();
    return (is_lone_row ? kLoneRowStartUs : 0) +
           launch_us(problem_.target, {.blocks = blocks * times,
                                       .threads = kThreads,
                                       .registers = 128,
                                       .memory_bytes = bytes * std::min(times, static_cast<double>(product().experts)),
                                       .cache_bytes = bytes * times,
                                       .instructions = for_each_weight * weights / blocks / kThreads,
                                       .round_trips = form_.norm ? 3.0 : 2.0});
  }

  Launch describe(const Config& config) const {
    KernelSource source;
    define_weights(source, problem_.target, product(), form_.twin ? *form_.twin : product(), !form_.norm);
    const int staged_rows = define_stager(source, form_, problem_.buffers, kThreads, config.rows);
    define_finish(source, form_);
    source.constants({{"kThreads", kThreads},
                      {"kRows", config.rows},
                      {"kSplit", config.split},
                      {"kRing", config.ring},
                      {"kTiles", form_.tiles()},
                      {"kResident", config.blocks_per_sm},
                      {"kPairing", form_.pairing},
                      {"kGridBlocks", grid_blocks(config)},
                      {"kStagedRows", staged_rows},
                      {"kStagedRowBytes", staged_row_bytes(config.rows)}});
    source.flag("kLoneRow", has_lone_row(config.rows));
    source.flag("kReadsOnce", reads_once(config.rows));
    source.flag("kTwin", form_.twin.has_value());
    source.include("streamed_product.cuh");
    Launch launch = source.finish("streamed_product");
    launch.grid[0] = grid_blocks(config) * ir::ceil_div(product().rows, config.rows);
    launch.threads = kThreads;
    launch.shared_bytes = shared_bytes(config);
    return launch;
  }

  const lower::PackedProduct& product() const { return form_.product; }

 private:
  bool reads_once(int rows) const { return passes(rows) == 1 && waits_for_memory(problem_); }
  int octets() const { return static_cast<int>(product().depth / 8); }

  // Whether kernels/lone_row.cuh makes the sums.
  bool has_lone_row(int rows) const {
    return rows == 1 && product().scales && product().op.coding == ir::Coding::kUint4 &&
           (product().blocks == 1 || product().op.block % vector_codes(product()) == 0) &&
           runs_on_tensor_cores(product(), problem_.target) && staged_row_bytes(rows) > 0;
  }

  // Blocks that start while the kernel before still runs go wherever there is room, and an SM that gets more than its
  // share holds up the whole product. So a block asks for too much shared memory for that, and fills it with weights.
  void share_card(Config& config) const {
    const Target& target = problem_.target;
    const int64_t blocks = grid_blocks(config);
    const auto on_each_sm = static_cast<int>(ceil_div(blocks, target.sm_count));
    // A grid that leaves much of the card free gains more from room for its neighbours.
    if (on_each_sm == 1 ? 2 * blocks <= target.sm_count : 4 * blocks < int64_t{7} * target.sm_count) return;
    const int room = on_each_sm == 1 ? target.shared_bytes_per_sm - 2 * kReservedSharedBytes - kNextRingBytes -
                                           config.rows * kNextRowBytes
                                     : 2 * target.shared_bytes_per_sm / 5;
    const int64_t tiles = ceil_div(form_.tiles(), blocks * kWarps / config.split);
    const int64_t steps = tiles * ceil_div(product().row_bytes, int64_t{kRingStepBytes} * config.split);
    if (has_lone_row(config.rows)) config.ring = 2;  // Filling more would delay a block that starts late.
    Config deeper = config;
    while (!product().scales && ++deeper.ring <= steps && shared_bytes(deeper) <= room) config = deeper;
    config.least_shared_bytes = target.shared_bytes_per_sm / (on_each_sm + 1);
  }

  // Rows start 64 bytes further into the banks each, since lanes of two rows read together. 0 if x is not staged.
  int staged_row_bytes(int rows) const {
    const int64_t length =
        round_up(product().depth, int64_t{4} * vector_codes(product())) * byte_size(product().x.type);
    const bool is_staged = form_.norm || rows * length <= kMostCopiedBytes;
    return is_staged ? static_cast<int>(round_up(length, 128)) + 64 : 0;
  }

  // For one pass. The passes of different experts share the card.
  int64_t grid_blocks(const Config& config) const {
    const int64_t sharing = product().op.routed ? std::max<int64_t>(passes(1), 1) : 1;
    const int64_t blocks = int64_t{problem_.target.sm_count} * config.blocks_per_sm / sharing;
    return std::clamp<int64_t>(blocks, 1, form_.tiles());
  }

  const Problem& problem_;
  StreamedForm form_;
};

}  // namespace

Offers offer_streamed_product(const Problem& problem) {
  std::optional<StreamedForm> form = as_streamed(problem.region, problem.buffers);
  if (!form) return {};
  const auto streamer = std::make_shared<const Streamer>(problem, std::move(*form));
  const lower::PackedProduct& product = streamer->product();
  const int rows = streamer->rows();
  const int64_t passes = streamer->passes(rows);
  if (product.op.routed ? shares_experts(product, passes) : passes > kMostPasses) return {};
  if (!product.scales && !product.op.routed && problem.region.stages.empty() &&
      matrix_bytes(product) < kLeastPlainBytes)
    return {};
  const Config config = streamer->configure(rows);
  if (streamer->shared_bytes(config) > problem.target.shared_bytes_per_block) return {};
  return {{str("streamed_product {}x{} r{} b{}", rows, config.split, config.ring, config.blocks_per_sm),
           streamer->price(config),
           [streamer, config](Candidate& candidate) {
             candidate.launches = {streamer->describe(config)};
             candidate.precision = precision_of(streamer->product());
           },
           passes == 1}};
}

}  // namespace cam::cuda
