// Cooperative threads. A kernel switches between them millions of times, so on x86-64 a switch makes no system call.
#pragma once

#include <cstddef>
#include <span>

#ifndef __x86_64__
#include <ucontext.h>
#endif

namespace cam::emulator {

struct Fiber {
#ifdef __x86_64__
  void* stack_pointer = nullptr;
#else
  ucontext_t context;
#endif
};

// `body` must not return.
void prepare(Fiber& fiber, std::span<std::byte> stack, void (*body)());
void switch_fiber(Fiber& from, Fiber& to);

}  // namespace cam::emulator
