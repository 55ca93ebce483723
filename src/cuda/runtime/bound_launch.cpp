#include "cuda/runtime/bound_launch.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>

#include "base/error.h"
#include "cuda/backend.h"
#include "cuda/runtime/clusters.h"

namespace cam::cuda {
namespace {

constexpr int kPortableSharedBytes = 48 << 10;
constexpr int kPortableClusterBlocks = 8;
// An SM changes its split between L1 and shared memory only when it is idle. Kernels that use at least this much all
// ask for the same split, so that one can start beside another.
constexpr int kSharedHeavyBytes = 16 << 10;
// A block this large leaves no room beside it. Its many loads in flight need all the L1 that it can keep.
constexpr int kLargestBlock = 1024;

// Drivers up to CUDA 13.1 set a bit that Blackwell honours only for tensors of 128 KiB or more. Hopper ignores it.
template <class Extent>
void mend_small_map(std::byte* encoded, const Extent& extent, const TensorMap& map) {
  constexpr int kLastFaultyDriver = 13010;
  constexpr uint64_t kLeastLargeBytes = 128 << 10;
  constexpr int kBit = 85;
  if (driver().version > kLastFaultyDriver) return;
  uint64_t bytes = extent.sizes[0] * byte_size(map.type);
  for (size_t axis = 1; axis < map.sizes.size(); ++axis)
    bytes += (extent.sizes[axis] - 1) * extent.stride_bytes[axis - 1];
  if (bytes < kLeastLargeBytes) encoded[kBit / 8] &= ~std::byte{1 << kBit % 8};
}

// Gives whether the bytes change.
template <class T>
bool put(std::byte* place, const T& value) {
  const bool changes = std::memcmp(place, &value, sizeof(T)) != 0;
  std::memcpy(place, &value, sizeof(T));
  return changes;
}

// The prelude's Divisor.
std::array<uint32_t, 3> divisor_words(int64_t divisor) {
  const auto value = static_cast<uint32_t>(std::max<int64_t>(divisor, 1));
  const auto shift = static_cast<uint32_t>(std::bit_width(value - 1));
  return {value, static_cast<uint32_t>((((uint64_t{1} << shift) - value) << 32) / value + 1), shift};
}

cu::MapType map_type(DataType type) {
  switch (type) {
    case DataType::kF16: return cu::MapType::kF16;
    case DataType::kBF16: return cu::MapType::kBF16;
    case DataType::kF32: return cu::MapType::kTF32;  // Only TF32 products use one, and this rounds as it loads.
    default: break;
  }
  constexpr std::array kBySize = {cu::MapType::kU8, cu::MapType::kU16, cu::MapType::kU32, cu::MapType::kU64};
  return kBySize[std::countr_zero(static_cast<unsigned>(byte_size(type)))];
}

cu::MapSwizzle map_swizzle(int bytes) {
  using enum cu::MapSwizzle;
  return bytes == 128 ? k128 : bytes == 64 ? k64 : bytes == 32 ? k32 : kNone;
}

template <class T>
std::array<T, kMaxMapRank> narrowed(const Sizes& values, T padding) {
  std::array<T, kMaxMapRank> result{};
  result.fill(padding);
  std::ranges::transform(values, result.begin(), [](int64_t value) { return static_cast<T>(value); });
  return result;
}

// The prelude's Prefetch.
std::array<uint64_t, 2> prefetch_words(BufferId buffer, int64_t bytes, const LaunchInputs& inputs) {
  if (bytes == 0) return {};
  return {reinterpret_cast<uint64_t>(inputs.addresses[buffer]), static_cast<uint64_t>(bytes)};
}

void check_room_for_cluster(const Launch& launch, cu::Function function) {
  cu::LaunchAttribute size{cu::LaunchAttributeId::kClusterSize};
  cu::LaunchConfig config{.block = {static_cast<unsigned>(launch.threads), 1, 1},
                          .shared_bytes = static_cast<unsigned>(launch.shared_bytes),
                          .attributes = &size,
                          .attribute_count = 1};
  std::ranges::copy(launch.cluster, size.value.words);
  std::ranges::copy(launch.cluster, config.grid);
  int clusters = 0;
  const cu::Result result = driver().cuOccupancyMaxActiveClusters(&clusters, function, &config);
  if (result != cu::kErrorClusterSize) check(result, "size a kernel's clusters");
  if (clusters == 0) throw ClusterTooLarge(launch.cluster_blocks());
}

}  // namespace

void Modules::prepare(const Launch& launch, const std::string& cubin) {
  if (target_.has_tma() && launch.cluster_blocks() > target_.max_cluster_blocks)
    throw ClusterTooLarge(launch.cluster_blocks());
  if (const std::string limit = broken_limit(launch, target_); !limit.empty()) {
    fail(ErrorKind::kDevice, "the kernel {} does not fit this GPU: {}; build the plan on it", launch.entry, limit);
  }
  const cu::Driver& cuda = driver();
  std::shared_ptr<cu::OpaqueModule>& module = modules_[launch.module];
  if (!module) {
    cu::Module loaded = nullptr;
    check(cuda.cuModuleLoadData(&loaded, cubin.c_str()), "load a kernel");
    module = owned(loaded, context_, cuda.cuModuleUnload);
  }
  cu::Function& function = functions_[{launch.module, launch.entry}];
  if (function == nullptr)
    check(cuda.cuModuleGetFunction(&function, module.get(), launch.entry.c_str()), "find a kernel");
  const auto set = [&](cu::FunctionAttribute attribute, int value) {
    check(cuda.cuFuncSetAttribute(function, attribute, value), "set a kernel's attribute");
  };
  using enum cu::FunctionAttribute;
  if (launch.shared_bytes > kPortableSharedBytes) set(kMaxDynamicSharedBytes, target_.shared_bytes_per_block);
  if (launch.cluster_blocks() > kPortableClusterBlocks) set(kLargeClustersAllowed, 1);
  const bool shares_sm = target_.has_dependent_launch() && launch.threads < kLargestBlock;
  if (launch.shared_bytes >= kSharedHeavyBytes && (shares_sm || target_.stands_in())) {
    // All of it, or as much as the architecture that this card stands in for has.
    set(kSharedCarveout,
        std::min(100, 100 * target_.shared_bytes_per_sm / target_for(target_name(target_)).shared_bytes_per_sm));
  }
  if (launch.cluster_blocks() > 1) check_room_for_cluster(launch, function);
}

StatusWords::StatusWords(Gpu& gpu, bool has_faults) {
  constexpr int64_t kCounterBytes = kCounterCount * sizeof(uint32_t);
  counters_ = gpu.allocate(kCounterBytes);
  gpu.fill(counters_.get(), 0, kCounterBytes, gpu.own_stream());
  gpu.finish_own_work();
  if (!has_faults) return;
  fault_ = gpu.allocate_pinned(sizeof(uint32_t));
  take_fault();
  const ContextScope scope(gpu.context());
  check(driver().cuMemHostGetDevicePointer_v2(&fault_address_, fault_.get(), 0), "map host memory");
}

uint32_t StatusWords::take_fault() {
  if (!fault_) return 0;
  const std::atomic_ref word(*static_cast<uint32_t*>(fault_.get()));
  // The GPU's write is not atomic with the host's exchange, so the word is written only if it is set.
  return word.load() != 0 ? word.exchange(0) : 0;
}

BoundLaunch::BoundLaunch(const Launch& launch, cu::Function function, std::shared_ptr<SizeTable> sizes)
    : launch_(&launch), function_(function), sizes_(std::move(sizes)) {
  std::ranges::transform(launch.grid, grid_sizes_.begin(), [&](const Dim& blocks) { return sizes_->add(blocks); });
  fields_.reserve(launch.arguments.size());
  ArgumentPlace place;
  for (const Argument& argument : launch.arguments) {
    place = place_argument(argument.kind, place.offset + place.bytes);
    fields_.push_back(
        {argument.kind, static_cast<int16_t>(place.offset), argument.buffer, sizes_->add(argument.value)});
    if (argument.kind == Argument::Kind::kTensorMap) add_map(argument.map);
  }
  parameters_.resize((place.offset + place.bytes) / sizeof(cu::TensorMap) + 1);
}

void BoundLaunch::add_map(const TensorMap& map) {
  MapState state{.map = &map, .rank = static_cast<uint32_t>(map.sizes.size())};
  for (size_t axis = 0; axis < state.rank; ++axis) {
    state.sizes[axis] = sizes_->add(map.sizes[axis]);
    if (axis > 0) state.stride_bytes[axis - 1] = sizes_->add(map.stride_bytes[axis - 1]);
  }
  maps_.push_back(state);
}

bool BoundLaunch::bind(const LaunchInputs& inputs) {
  sizes_->set_symbols(inputs.symbols);
  if (!bind_grid(inputs.symbols)) return false;
  const auto narrow = [&](const Field& field) {
    const int64_t value = sizes_->value(field.value);
    if (value < INT32_MIN || value > INT32_MAX) refuse(inputs.symbols);
    return static_cast<int32_t>(value);
  };
  bool moved = false;
  auto next_map = maps_.begin();
  for (const Field& field : fields_) {
    using enum Argument::Kind;
    std::byte* place = reinterpret_cast<std::byte*>(parameters_.data()) + field.offset;
    switch (field.kind) {
      case kPointer: moved |= put(place, address_of(field, inputs)); break;
      case kTensorMap: moved |= bind_map(address_of(field, inputs), inputs, *next_map++, place); break;
      case kBackwards:
      case kInt32: put(place, narrow(field)); break;
      case kInt64: put(place, sizes_->value(field.value)); break;
      case kDivisor: put(place, divisor_words(narrow(field))); break;
      case kFault: put(place, inputs.status.fault_address()); break;
      case kPrefetch: moved |= put(place, prefetch_words(field.buffer, sizes_->value(field.value), inputs)); break;
      case kCounters: put(place, inputs.status.counters()); break;
    }
  }
  return moved;
}

bool BoundLaunch::bind_grid(std::span<const int64_t> symbols) {
  std::array<int64_t, 3> blocks{};
  std::ranges::transform(grid_sizes_, blocks.begin(), [&](Slot slot) { return sizes_->value(slot); });
  grid_ = {};
  if (std::ranges::min(blocks) <= 0) return false;
  for (size_t axis = 0; axis < 3; ++axis) {
    if (blocks[axis] > kMaxGrid[axis]) refuse(symbols);
    grid_[axis] = static_cast<unsigned>(blocks[axis]);
  }
  return true;
}

void* BoundLaunch::address_of(const Field& field, const LaunchInputs& inputs) const {
  auto* start = static_cast<std::byte*>(inputs.addresses[field.buffer]);
  // An empty tensor may be null, which no tensor map can describe.
  return start != nullptr ? start + sizes_->value(field.value) : inputs.status.counters();
}

bool BoundLaunch::bind_map(void* address, const LaunchInputs& inputs, MapState& state, std::byte* place) const {
  const TensorMap& map = *state.map;
  const uint32_t rank = state.rank;
  MapExtent wanted{.address = address};
  bool is_empty = false;
  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t size = sizes_->value(state.sizes[axis]);
    is_empty = is_empty || size <= 0;
    wanted.sizes[axis] = std::max<int64_t>(size, 1);
    if (axis > 0) wanted.stride_bytes[axis - 1] = sizes_->value(state.stride_bytes[axis - 1]);
  }
  // No axis of a map can be empty, and a window over padding alone would read what stands in for it. That must be zero.
  if (is_empty) {
    wanted.address = inputs.status.counters();
    wanted.sizes[0] = 16 / byte_size(map.type);
    wanted.stride_bytes = {};
  }
  if (wanted == state.encoded) return false;

  state.encoded = {};
  auto* encoded = reinterpret_cast<cu::TensorMap*>(place);
  const auto box = narrowed<uint32_t>(map.box, 1);
  const auto steps = narrowed<uint32_t>(map.steps, 1);
  const cu::Result result =
      map.pixels == 0
          ? driver().cuTensorMapEncodeTiled(encoded, map_type(map.type), rank, wanted.address, wanted.sizes.data(),
                                            wanted.stride_bytes.data(), box.data(), steps.data(), cu::kMapNoInterleave,
                                            map_swizzle(map.swizzle_bytes), cu::kMapPromote128, cu::kMapFillWithZeros)
          : driver().cuTensorMapEncodeIm2col(encoded, map_type(map.type), rank, wanted.address, wanted.sizes.data(),
                                             wanted.stride_bytes.data(), narrowed(map.lower_corner, 0).data(),
                                             narrowed(map.upper_corner, 0).data(), box[0], map.pixels, steps.data(),
                                             cu::kMapNoInterleave, map_swizzle(map.swizzle_bytes), cu::kMapPromote128,
                                             cu::kMapFillWithZeros);
  if (result != cu::kSuccess) {
    if (!broken_limit(*launch_, inputs.symbols).empty()) refuse(inputs.symbols);
    fail_call(result, str("encode a tensor map of sizes [{}], strides [{}] and box [{}]",
                          join(std::span(wanted.sizes).first(rank)),
                          join(std::span(wanted.stride_bytes).first(rank - 1)), join(map.box)));
  }
  mend_small_map(place, wanted, map);
  state.encoded = wanted;
  return true;
}

void BoundLaunch::refuse(std::span<const int64_t> symbols) const {
  fail(ErrorKind::kInvalidArgument,
       "these shapes are too large for its kernel: {}; use smaller ones, or build the plan with them as its maximum",
       broken_limit(*launch_, symbols));
}

cu::LaunchAttributeValue BoundLaunch::cluster_size() const {
  cu::LaunchAttributeValue value{};
  std::ranges::copy(launch_->cluster, value.words);
  return value;
}

void BoundLaunch::launch(cu::Stream stream, bool dependent) const {
  if (is_empty()) return;
  std::array<cu::LaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (launch_->cluster_blocks() > 1) attributes[count++] = {cu::LaunchAttributeId::kClusterSize, cluster_size()};
  if (dependent) attributes[count++] = {cu::LaunchAttributeId::kProgrammaticSerialization, {{1}}};
  const cu::LaunchConfig config{.grid = {grid_[0], grid_[1], grid_[2]},
                                .block = {static_cast<unsigned>(launch_->threads), 1, 1},
                                .shared_bytes = static_cast<unsigned>(launch_->shared_bytes),
                                .stream = stream,
                                .attributes = attributes.data(),
                                .attribute_count = count};
  void* arguments = const_cast<cu::TensorMap*>(parameters_.data());
  check(driver().cuLaunchKernelEx(&config, function_, &arguments, nullptr), "launch a kernel");
}

cu::KernelNode BoundLaunch::node(void*& arguments) const {
  arguments = const_cast<cu::TensorMap*>(parameters_.data());
  return {.function = function_,
          .grid = {grid_[0], grid_[1], grid_[2]},
          .block = {static_cast<unsigned>(launch_->threads), 1, 1},
          .shared_bytes = static_cast<unsigned>(launch_->shared_bytes),
          .arguments = &arguments};
}

}  // namespace cam::cuda
