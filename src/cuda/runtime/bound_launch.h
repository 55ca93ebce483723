// A launch with its grid evaluated and its arguments encoded. All of this needs the GPU's context to be current.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "cuda/launch.h"
#include "cuda/launch_check.h"
#include "cuda/runtime/gpu.h"
#include "cuda/runtime/size_table.h"

namespace cam::cuda {

// Loaded cubins, by Launch::module.
class Modules {
 public:
  explicit Modules(const Gpu& gpu) : context_(gpu.context()), target_(gpu.target()) {}

  // Loads the launch's module from `cubin`, unless it is loaded, and readies its kernel.
  void prepare(const Launch& launch, const std::string& cubin);
  cu::Function function(const Launch& launch) const { return functions_.at({launch.module, launch.entry}); }

 private:
  cu::Context context_;
  Target target_;
  std::map<int32_t, std::shared_ptr<cu::OpaqueModule>> modules_;
  std::map<std::pair<int32_t, std::string>, cu::Function> functions_;
};

// The words that Argument::Kind::kFault and kCounters point to. Kernels that may overlap must not share them.
class StatusWords {
 public:
  StatusWords(Gpu& gpu, bool has_faults);

  void* fault_address() const { return fault_address_; }
  void* counters() const { return counters_.get(); }
  // A fault's number plus 1, or 0. It clears the word.
  uint32_t take_fault();

 private:
  std::shared_ptr<void> counters_;
  std::shared_ptr<void> fault_;  // In host memory, so that reading it needs no call.
  void* fault_address_ = nullptr;
};

struct LaunchInputs {
  std::span<const int64_t> symbols;
  std::span<void* const> addresses;  // By BufferId.
  const StatusWords& status;
};

class BoundLaunch {
 public:
  // `launch` outlives this, and keeps the limits that are the same for every shape. Launches that share `sizes`, as
  // copies do, are bound by one thread at a time.
  BoundLaunch(const Launch& launch, cu::Function function,
              std::shared_ptr<SizeTable> sizes = std::make_shared<SizeTable>());

  // Allocates nothing, and encodes only the tensor maps that have changed. Gives whether an address has.
  // Throws ErrorKind::kInvalidArgument if a size is too large for the kernel.
  bool bind(const LaunchInputs& inputs);

  const Launch& description() const { return *launch_; }
  bool is_empty() const { return grid_[0] == 0; }

  // If `dependent`, it may start while the kernel before it in the stream still runs.
  void launch(cu::Stream stream, bool dependent) const;
  // `arguments` is storage that the node points to.
  cu::KernelNode node(void*& arguments) const;
  cu::LaunchAttributeValue cluster_size() const;

 private:
  using Slot = SizeTable::Slot;

  // What binding reads of an Argument. A new shape is bound with cold caches, so these are small and lie together.
  struct Field {
    Argument::Kind kind;
    int16_t offset;  // In `parameters_`.
    BufferId buffer;
    Slot value;
  };

  struct MapExtent {
    void* address = nullptr;
    std::array<uint64_t, kMaxMapRank> sizes{}, stride_bytes{};

    bool operator==(const MapExtent&) const = default;
  };

  struct MapState {
    const TensorMap* map;
    uint32_t rank;
    std::array<Slot, kMaxMapRank> sizes{}, stride_bytes{};
    MapExtent encoded{};
  };

  void add_map(const TensorMap& map);
  bool bind_grid(std::span<const int64_t> symbols);
  void* address_of(const Field& field, const LaunchInputs& inputs) const;
  bool bind_map(void* address, const LaunchInputs& inputs, MapState& state, std::byte* place) const;
  [[noreturn]] void refuse(std::span<const int64_t> symbols) const;

  const Launch* launch_;
  cu::Function function_;
  std::shared_ptr<SizeTable> sizes_;
  std::array<Slot, 3> grid_sizes_{};
  std::array<unsigned, 3> grid_{};
  std::vector<Field> fields_;
  std::vector<MapState> maps_;
  std::vector<cu::TensorMap> parameters_;  // Bytes, with the alignment of the strictest argument.
};

}  // namespace cam::cuda
