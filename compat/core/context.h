// An execution context, with TensorRT's five ways to run.
#pragma once

#include <set>

#include "core/engine.h"

namespace camshaft::tensorrt {

// IOutputAllocator, in either language and for any width of Dims.
class OutputAllocator {
 public:
  virtual ~OutputAllocator() = default;
  virtual void* reallocate(const char* name, void* current, uint64_t bytes, uint64_t alignment, Stream stream) = 0;
  virtual void notify(const char* name, const Shape& shape) = 0;
};

// TensorRT's ways to run. The first three are those of versions 7 and 8 alone, and the first two take a batch size.
enum class Call { kExecute, kEnqueue, kEnqueueV2, kExecuteV2, kEnqueueV3 };

struct RunCall {
  Call way = Call::kEnqueueV3;
  std::optional<int> batch;  // Python may leave it out, for 1.
  std::optional<void* const*> bindings;
  std::optional<int> binding_count;  // Where the language knows it.
  Stream stream = nullptr;
  void* input_consumed = nullptr;
};

// Its calls log what is wrong.
class ExecutionContext {
 public:
  explicit ExecutionContext(std::shared_ptr<CudaEngine> engine);
  ExecutionContext(const ExecutionContext&) = delete;
  ExecutionContext& operator=(const ExecutionContext&) = delete;

  const CudaEngine& engine() const { return *owner_; }
  int profile() const { return profile_; }
  bool set_profile(int profile);

  bool set_shape(Key key, const Shape& shape);
  Answer shape(Key key) const;
  Answer strides(Key key) const;
  bool set_shape_values(Key key, const Shape& values);
  Answer shape_values(Key key) const;
  bool has_all_shapes() const;
  bool has_all_shape_values() const;
  // The inputs that are not set yet. None if those that are set disagree.
  std::optional<std::vector<const char*>> infer_shapes();
  int64_t max_output_bytes(Key key) const;

  bool set_address(Key key, void* address);
  void* address(Key key) const;
  bool set_output_allocator(Key key, std::shared_ptr<OutputAllocator> allocator);
  OutputAllocator* output_allocator(Key key) const;
  int64_t working_bytes() const;
  // A negative size stands for the engine's.
  void set_working_memory(void* address, int64_t bytes);

  void set_interrupt(std::function<bool()> interrupt) { context_.set_interrupt(std::move(interrupt)); }
  bool run(const RunCall& call);
  // Waits for the queued runs. False if one went wrong.
  bool synchronize();
  bool report_to_profiler();

  Client client;
  std::string name;
  std::shared_ptr<nv::IProfiler> profiler;
  bool enqueue_emits_profile = true;
  void* input_consumed = nullptr;
  // With one, and no memory from the caller, the working memory comes from it.
  std::shared_ptr<nv::IGpuAllocator> temporary_allocator;

 private:
  struct Slot {
    void* address = nullptr;
    std::shared_ptr<OutputAllocator> allocator;
    Shape open_shape;                // An allocated output's before its first run: -1 where it depends on data.
    Shape values;                    // What set_shape_values gave,
    std::vector<int64_t> converted;  // and room for the same in the input's own type.
  };

  std::vector<int> unset_inputs() const;
  void bind_address(int tensor, void* address);
  void attach_outputs();
  void detach_outputs();
  void* allocate(int tensor, int64_t bytes) const;
  void warn_once(const std::string& message);
  void warn_of_int64();
  void set_batch(int batch);
  void choose_batch(const RunCall& call);
  void bind(const RunCall& call);
  void grow_temporary_memory();
  void note_open_shapes();
  void launch(const RunCall& call);
  void time_layers();

  std::shared_ptr<CudaEngine> owner_;
  const Engine& engine_;
  std::shared_ptr<void> temporary_memory_;  // It outlives the runs, which context_ waits for as it goes.
  int64_t temporary_bytes_ = 0;
  Context context_;
  std::vector<Slot> slots_;
  std::set<std::string> warnings_;
  Stream stream_ = nullptr;  // Of the latest run.
  int profile_ = 0;
  // In the list of bindings. From version 10 on there is one slice, unless the program shows that it counts otherwise.
  bool has_slice_for_each_profile_;
  bool shapes_are_the_callers_ = false, memory_is_the_callers_ = false, has_run_a_batch_ = false;
};

}  // namespace camshaft::tensorrt
