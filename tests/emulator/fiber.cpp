#include "emulator/fiber.h"

#ifdef __x86_64__

extern "C" void cam_switch_stack(void** saved, void* next);

// Only the registers that a callee must preserve are saved.
asm(R"(
  .pushsection .text
  .hidden cam_switch_stack
  .type cam_switch_stack, @function
cam_switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

namespace cam::emulator {

void prepare(Fiber& fiber, std::span<std::byte> stack, void (*body)()) {
  constexpr int kSavedRegisters = 6;
  // As after a call: a null return address, just below a multiple of 16 bytes.
  void** top = reinterpret_cast<void**>(stack.data() + stack.size());
  top[-1] = nullptr;
  top[-2] = reinterpret_cast<void*>(body);
  fiber.stack_pointer = static_cast<void*>(top - 2 - kSavedRegisters);
}

void switch_fiber(Fiber& from, Fiber& to) { cam_switch_stack(&from.stack_pointer, to.stack_pointer); }

}  // namespace cam::emulator

#else

namespace cam::emulator {

void prepare(Fiber& fiber, std::span<std::byte> stack, void (*body)()) {
  getcontext(&fiber.context);
  fiber.context.uc_stack = {.ss_sp = stack.data(), .ss_flags = 0, .ss_size = stack.size()};
  makecontext(&fiber.context, body, 0);
}

void switch_fiber(Fiber& from, Fiber& to) { swapcontext(&from.context, &to.context); }

}  // namespace cam::emulator

#endif
