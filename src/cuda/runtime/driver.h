// The CUDA driver, loaded on first use from $CAMSHAFT_CUDA_DRIVER or libcuda.so.1.
#pragma once

#include <string>
#include <string_view>

#include "cuda/runtime/driver_api.h"

namespace cam::cuda {

// Throws ErrorKind::kDevice unless a driver is loaded and has a GPU.
const cu::Driver& driver();

// "CUDA_ERROR_INVALID_VALUE (invalid argument)"
std::string describe_result(cu::Result result);

[[noreturn]] void fail_call(cu::Result result, std::string_view action);

// `action` completes "the GPU could not ...".
inline void check(cu::Result result, std::string_view action) {
  if (result != cu::kSuccess) fail_call(result, action);
}

// Makes a context current on this thread, and afterwards puts back what was there. It never throws, so that
// destructors can use it: if the context is gone, the calls inside the scope fail instead.
class ContextScope {
 public:
  explicit ContextScope(cu::Context context);
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  bool pushed_ = false;
};

// Lets this thread allocate, free and wait for its own streams without invalidating a stream capture in progress.
class OutsideCapture {
 public:
  OutsideCapture() { driver().cuThreadExchangeStreamCaptureMode(&mode_); }
  ~OutsideCapture() { driver().cuThreadExchangeStreamCaptureMode(&mode_); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;

 private:
  cu::CaptureMode mode_ = cu::CaptureMode::kRelaxed;
};

}  // namespace cam::cuda
