// The allocator of version 10's safety API.
#pragma once

#include "NvInferSafeRecorder.h"

// NOLINTBEGIN(readability-identifier-naming, modernize-concat-nested-namespaces): the names are TensorRT's.
namespace nvinfer2 {
namespace safe {

enum class MemoryPlacement : uint32_t { kNONE, kMANAGED, kGPU, kCPU = 4, kCPU_PINNED = 128 };
enum class MemoryUsage : uint32_t { kGENERIC, kIMMUTABLE = 3, kSCRATCH = 5, kIOTENSOR };

// A graph asks it only for kGPU and kGENERIC. It must outlive the graph and its clones.
class TENSORRTAPI ISafeMemAllocator {
 public:
  virtual ~ISafeMemAllocator() = default;
  virtual void* allocate(uint64_t size, uint64_t alignment, MemoryPlacement placement, MemoryUsage usage,
                         ISafeRecorder& recorder) noexcept = 0;
  virtual bool deallocate(void* memory, MemoryPlacement placement, ISafeRecorder& recorder) noexcept = 0;
};

}  // namespace safe
}  // namespace nvinfer2
// NOLINTEND(readability-identifier-naming, modernize-concat-nested-namespaces)
