// Products with so few rows that reading the weights is all the work: classifier heads and gates.
#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>

#include "cuda/codegen/loop_nest.h"
#include "cuda/settled.h"
#include "cuda/tactics/plain_product.h"
#include "cuda/tactics/workload.h"

namespace cam::cuda {
namespace {

using lower::Region;

constexpr int kThreads = 128;
constexpr int kMostRows = 32;  // Past this the tactic cannot win, so it is not priced.

struct Config {
  int rows, lanes, early_steps;
};

Shape tile_counts(const PlainProduct& operands, const Config& config) {
  return {ir::ceil_div(operands.b.shape[0], kThreads / config.lanes), ir::ceil_div(operands.a.shape[0], config.rows)};
}

int late_steps(const Config& config) { return config.rows > 2 ? 2 : 4; }

Launch describe(const Problem& problem, const PlainProduct& operands, const Config& config) {
  const Region& region = problem.region;
  KernelSource source;
  source.add_pointer("a", operands.a);
  source.add_pointer("b", operands.b);
  source.alias("Element", operands.a.type);
  source.alias("Sum", sum_type(region));
  source.constants({{"kThreads", kThreads},
                    {"kRows", config.rows},
                    {"kLanes", config.lanes},
                    {"kWidth", operands.width},
                    {"kEarlySteps", config.early_steps},
                    {"kLateSteps", late_steps(config)}});
  source.flag("kConstantWeights", is_settled(problem.buffers, operands.b.buffer));
  define_size(source, "rows", operands.a.shape[0]);
  define_size(source, "columns", operands.b.shape[0]);
  define_size(source, "depth", operands.a.shape[1]);
  define_size(source, "a_stride", operands.a.strides[0]);
  define_size(source, "b_stride", operands.b.strides[0]);
  const Shape tiles = tile_counts(operands, config);
  define_locate(source, tiles);
  define_epilogue(source, region, problem.buffers, by_rows(source, region));
  source.include("matrix_vector.cuh");

  Launch launch = source.finish("matrix_vector");
  launch.grid[0] = ir::element_count(tiles);
  launch.threads = kThreads;
  launch.shared_bytes = kThreads / 32 * config.rows * 8;
  return launch;
}

double price(const Problem& problem, const PlainProduct& operands, const Config& config) {
  const int64_t depth = problem.at(operands.a.shape[1]);
  const int64_t steps = std::max<int64_t>(ceil_div(depth, int64_t{config.lanes} * operands.width), config.early_steps);
  const auto late_rounds = static_cast<double>(ceil_div(steps - config.early_steps, late_steps(config)));
  Workload work{.blocks = static_cast<double>(problem.at(ir::element_count(tile_counts(operands, config)))),
                .threads = kThreads,
                .registers = 40 + 4 * config.early_steps + 4 * config.rows,
                .memory_bytes = static_cast<double>(problem.at(lower::bytes_moved(problem.region))),
                .round_trips = 2 + config.rows / 2.0 + late_rounds + (config.lanes > 32 ? 0.25 : 0)};
  work.cache_bytes =
      work.blocks * static_cast<double>(depth * (kThreads / config.lanes + config.rows)) * byte_size(operands.a.type);
  work.instructions = static_cast<double>(steps) * (config.rows * (2 * operands.width + 4) + operands.width) +
                      config.rows * 2 * std::log2(config.lanes) + instruction_count(problem.region) + 20;
  return launch_us(problem.target, work);
}

}  // namespace

Offers offer_matrix_vector(const Problem& problem) {
  const std::optional<PlainProduct> operands = as_plain_product(problem.region);
  if (!operands || problem.at(operands->a.shape[0]) > kMostRows) return {};
  const auto rows =
      static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(problem.at(operands->a.shape[0]), 1, 8)));
  const int64_t vectors = std::max<int64_t>(problem.at(operands->a.shape[1]) / operands->width, 1);
  Offers offers;
  for (const int lanes : {8, 32, 128}) {
    if (lanes > 8 && lanes > 2 * vectors) continue;
    const Config config{rows, lanes, static_cast<int>(std::min<int64_t>(ceil_div(vectors, lanes), rows > 2 ? 4 : 8))};
    offers.push_back({str("matrix_vector {}x{} e{}", rows, lanes, config.early_steps),
                      price(problem, *operands, config), [&problem, operands, config](Candidate& candidate) {
                        candidate.launches = {describe(problem, *operands, config)};
                      }});
  }
  keep_cheapest(offers, 2);
  return offers;
}

}  // namespace cam::cuda
