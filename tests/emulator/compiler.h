// The emulator's "cubin" is a kernel's source with its includes spelt out. The host's C++ compiler makes it runnable.
#pragma once

#include <string>

namespace cam::emulator {

struct HostKernel {
  void (*entry)(const void* parameters) = nullptr;
  int parameter_bytes = 0;
  int max_threads = 1024;
};

// 0 unless the image came from the emulator's NVRTC.
int architecture_of_image(const char* image);

// Compiles through a cache on disk. Throws a CallError that holds the compiler's messages.
HostKernel load_host_kernel(const std::string& image, const std::string& name);

}  // namespace cam::emulator
