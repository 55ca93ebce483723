// Depthwise convolution and pooling in one or two dimensions, tiled in registers.
#include <algorithm>
#include <cmath>
#include <optional>

#include "cuda/codegen/loop_nest.h"
#include "cuda/tactics/generated.h"

namespace cam::cuda {
namespace {

using lower::Region;
using lower::View;

constexpr int kThreads = 128;
constexpr int kMostOffers = 5;
constexpr int kMostWeightBytes = 32 << 10;

// One spatial axis.
struct Direction {
  int64_t size = 1, stride = 1, dilation = 1;
  Dim before, input = 1, output = 1, input_stride;

  int64_t span(int tile) const { return (tile - 1) * stride + (size - 1) * dilation + 1; }
  int64_t loads(int tile) const { return std::min(span(tile), tile * size); }
};

struct Geometry {
  Direction y, x;
  int64_t channels = 0;
  bool has_weights = false, is_max = false;
  int element_bytes = 0, sum_bytes = 0;

  int64_t taps() const { return y.size * x.size; }
};

struct Config {
  int width = 1, tile_y = 1, tile_x = 1;
  int lanes = 1;
  int rounds = 1;
  bool loads_at_once = false;
  int registers = 0;

  int slab() const { return lanes * width; }
  // Odd in vectors, which spreads the stores that transpose the weights over the banks.
  int pitch() const { return (lanes | 1) * width; }
};

std::optional<Geometry> geometry_of(const Region& region) {
  const lower::Anchor& anchor = *region.anchor;
  const auto* conv = anchor.op.get_if<ir::Conv>();
  const auto* pool = anchor.op.get_if<ir::Pool>();
  if (conv == nullptr && pool == nullptr) return {};
  const ir::Window& window = conv != nullptr ? conv->window : pool->window;
  const View& input = anchor.inputs[0];
  const Dim& channels = region.axes.back();
  if (window.size.size() > 2 || !channels.is_constant() || channels.is(0) || input.shape.back() != channels) return {};
  if (conv != nullptr && (conv->transposed || !channels.is(conv->groups))) return {};
  // The 8-bit floats have no minus infinity to pad with.
  if (is_float(input.type) && byte_size(input.type) == 1) return {};
  if (needs_64_bits(input.shape[1] * input.strides[1]) ||
      needs_64_bits(ir::element_count({region.axes.begin(), region.axes.end() - 1})))
    return {};

  const auto direction = [&](size_t axis) {
    return Direction{window.size[axis],     window.strides[axis], window.dilations[axis], window.before[axis],
                     input.shape[axis + 1], window.output[axis],  input.strides[axis + 1]};
  };
  return Geometry{.y = window.size.size() == 2 ? direction(0) : Direction{},
                  .x = direction(window.size.size() - 1),
                  .channels = channels.value(),
                  .has_weights = conv != nullptr,
                  .is_max = pool != nullptr && pool->reduction == ir::Reduction::kMax,
                  .element_bytes = byte_size(input.type),
                  .sum_bytes = byte_size(sum_type(region))};
}

Shape tile_counts(const Region& region, const Geometry& geometry, const Config& config) {
  return {region.axes[0], ir::ceil_div(geometry.y.output, config.tile_y),
          ir::ceil_div(geometry.x.output, config.tile_x)};
}

Dim block_count(const Region& region, const Geometry& geometry, const Config& config) {
  return ir::ceil_div(ir::element_count(tile_counts(region, geometry, config)),
                      kThreads / config.lanes * config.rounds) *
         ceil_div(geometry.channels, config.slab());
}

int weight_bytes(const Geometry& geometry, const Config& config) {
  return geometry.has_weights ? static_cast<int>(geometry.taps()) * config.pitch() * geometry.sum_bytes : 0;
}

void define_direction(KernelSource& source, const Direction& direction, int tile, bool is_y) {
  const std::string_view axis = is_y ? "Y" : "X";
  source.constant(str("kSize{}", axis), direction.size);
  source.constant(str("kStride{}", axis), direction.stride);
  source.constant(str("kDilation{}", axis), direction.dilation);
  source.constant(str("kTile{}", axis), tile);
  define_size(source, is_y ? "before_y" : "before_x", direction.before);
  define_size(source, is_y ? "input_height" : "input_width", direction.input);
  define_size(source, is_y ? "output_height" : "output_width", direction.output);
  define_size(source, is_y ? "row_stride" : "pixel_stride", direction.input_stride);
}

Launch describe(const Problem& problem, const Geometry& geometry, const Config& config) {
  const Region& region = problem.region;
  const View& input = region.anchor->inputs[0];
  const View& weights = region.anchor->inputs.back();  // A pool's kernel never reads it.
  const int weight_run = common_width(16 / geometry.element_bytes, {weights.offset, config.slab() * geometry.taps(),
                                                                    geometry.channels * geometry.taps()});
  KernelSource source;
  source.add_pointer("input", input);
  source.add_pointer("weights", weights);
  source.alias("Element", input.type);
  source.alias("Sum", sum_type(region));
  source.constants({{"kThreads", kThreads},
                    {"kBlocksPerSm", config.registers > 128 ? 2 : 0},
                    {"kChannels", geometry.channels},
                    {"kWidth", config.width},
                    {"kLanes", config.lanes},
                    {"kPitch", config.pitch()},
                    {"kRounds", config.rounds},
                    {"kWeightRun", weight_run}});
  source.flag("kHasWeights", geometry.has_weights);
  source.flag("kConstantWeights", problem.buffers[weights.buffer].is_constant());
  source.flag("kIsMax", geometry.is_max);
  source.flag("kLoadsAtOnce", config.loads_at_once);
  define_direction(source, geometry.y, config.tile_y, true);
  define_direction(source, geometry.x, config.tile_x, false);
  const Shape tiles = tile_counts(region, geometry, config);
  define_size(source, "image_stride", input.strides[0]);
  define_size(source, "tile_count", ir::element_count(tiles));
  define_locate(source, tiles);
  define_epilogue(source, region, problem.buffers, config.width, "int image, int y, int x", [&] {
    std::vector<Dim> place{source.variable("image", region.axes[0])};
    if (region.axes.size() == 4) place.push_back(source.variable("y", geometry.y.output));
    place.push_back(source.variable("x", geometry.x.output));
    return place;
  });
  source.include("window.cuh");

  Launch launch = source.finish("window");
  launch.grid[0] = block_count(region, geometry, config);
  launch.threads = kThreads;
  launch.shared_bytes = weight_bytes(geometry, config);
  return launch;
}

// The most threads side by side that cover about a cache line and leave none idle.
int lanes_for(const Geometry& geometry, int width) {
  const int64_t vectors = geometry.channels / width;
  const int most = std::min(128 / (width * geometry.element_bytes), 32);
  const auto worth = [&](int lanes) {
    const double busy = static_cast<double>(vectors) / static_cast<double>(round_up(vectors, lanes)) *
                        (kThreads - kThreads % lanes) / kThreads;
    const int bytes = lanes * width * geometry.element_bytes;
    const bool splits_sectors = bytes % 32 != 0 && lanes < vectors;
    return busy * bytes / (bytes + (splits_sectors ? 24 : 8));
  };
  int best = 1;
  for (int lanes = 2; lanes <= most + most / 4; ++lanes) best = worth(lanes) > worth(best) ? lanes : best;
  return best;
}

// False if the tile would spill, or take long to compile.
bool settle(const Problem& problem, const Geometry& geometry, Config& config) {
  const int64_t pixel_words = ceil_div(int64_t{config.width} * geometry.element_bytes, 4);
  const int64_t sum_words = int64_t{config.width} * geometry.sum_bytes / 4;
  const int64_t columns = geometry.x.loads(config.tile_x);
  const int64_t outputs = int64_t{config.tile_y} * config.tile_x;
  const int64_t loaded = geometry.y.loads(config.tile_y) * columns * pixel_words;
  const int64_t products = outputs * config.width * geometry.taps();
  if (geometry.x.span(config.tile_x) > 128 || geometry.taps() > 1024) return false;
  config.loads_at_once = loaded <= 104 && products <= 900 && geometry.y.span(config.tile_y) <= 64;
  const int64_t held = config.loads_at_once ? loaded : columns * (pixel_words + sum_words);
  config.registers = static_cast<int>(28 + outputs * sum_words + held);
  config.lanes = lanes_for(geometry, config.width);
  const auto blocks = static_cast<double>(problem.at(block_count(problem.region, geometry, config)));
  config.rounds =
      geometry.has_weights ? static_cast<int>(std::clamp(blocks / problem.target.sm_count / 12, 1.0, 4.0)) : 1;
  const bool is_short =
      outputs == 1 || static_cast<double>(outputs * config.width) * instruction_count(problem.region) <= 1000;
  return config.registers <= 200 && is_short && weight_bytes(geometry, config) <= kMostWeightBytes;
}

double price(const Problem& problem, const Geometry& geometry, const Config& config) {
  const auto rows = static_cast<double>(geometry.y.loads(config.tile_y));
  const double loads = rows * static_cast<double>(geometry.x.loads(config.tile_x));
  const auto taps = static_cast<double>(geometry.taps());
  const double outputs = config.tile_y * config.tile_x;
  const double weight_loads = geometry.has_weights ? taps * config.tile_y : 0;
  const double issued = 50 + outputs * (config.width * (taps + instruction_count(problem.region)) + 6) +
                        loads * (3 + (geometry.element_bytes < 4 ? config.width : 0)) +
                        weight_loads * ceil_div(config.width, 4);
  // L1 and shared memory give an SM one byte a cycle for each of its lanes.
  const double fetched = loads * std::max(config.width * geometry.element_bytes, 6) + weight_loads * config.width * 2;
  Workload work{.blocks = static_cast<double>(problem.at(block_count(problem.region, geometry, config))),
                .threads = kThreads,
                .registers = config.registers,
                .memory_bytes = static_cast<double>(problem.at(lower::bytes_moved(problem.region))),
                .instructions = config.rounds * (std::max(issued, fetched) + 0.2 * std::min(issued, fetched)),
                .round_trips = config.rounds * (config.loads_at_once ? 1.5 : 1 + 0.7 * rows)};
  work.instructions += geometry.has_weights ? 4 * taps * config.slab() / kThreads : 0;
  work.cache_bytes = work.memory_bytes * (1 + rows / config.tile_y) / 2;
  return launch_us(problem.target, work);
}

}  // namespace

Offers offer_window(const Problem& problem) {
  const std::optional<Geometry> geometry = geometry_of(problem.region);
  if (!geometry) return {};
  const int widest = std::min(vector_width(problem.region.anchor->inputs[0]), 8);
  constexpr std::pair<int, int> kTiles[] = {{1, 1}, {1, 2}, {2, 2}, {1, 4}, {2, 4},
                                            {1, 7}, {2, 7}, {1, 8}, {2, 8}, {4, 4}};
  Offers offers;
  for (int width = widest; width >= std::min(widest, 4 / geometry->element_bytes) && width > 0; width /= 2) {
    for (const auto& [tile_y, tile_x] : kTiles) {
      Config config{.width = width, .tile_y = tile_y, .tile_x = tile_x};
      if (tile_y > geometry->y.output.range().max || !settle(problem, *geometry, config)) continue;
      offers.push_back(
          {str("{} {}x{}x{} r{}", geometry->has_weights ? "depthwise" : "pool", tile_y, tile_x, width, config.rounds),
           price(problem, *geometry, config), [&problem, geometry, config](Candidate& candidate) {
             candidate.launches = {describe(problem, *geometry, config)};
           }});
    }
  }
  keep_cheapest(offers, kMostOffers);
  return offers;
}

}  // namespace cam::cuda
