#include "engine/devices.h"

#include "cpu/backend.h"
#include "cuda/backend.h"

namespace cam::engine {

OpenDevice open_device(const Options& options) {
  const DeviceChoice& choice = options.device;
  if (choice.kind == DeviceChoice::Kind::kCuda) return {cuda::open_device(choice.ordinal), choice.ordinal};
  if (choice.kind == DeviceChoice::Kind::kAuto) {
    const cuda::DriverStatus driver = cuda::driver_status();
    try {
      if (driver.device_count > 0) return {cuda::open_device(0), 0};
      options.log.write(Severity::kVerbose, "using the CPU: {}", driver.why_not);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kDevice) throw;
      options.log.write(Severity::kWarning, "using the CPU: {}", error.what());
    }
  }
  return {cpu::open_device(options.threads)};
}

}  // namespace cam::engine
