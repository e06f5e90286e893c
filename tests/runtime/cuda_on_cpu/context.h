#pragma once

#include <cstddef>

#ifndef __x86_64__
#include <ucontext.h>
#endif

namespace partita::twin {

// A suspended flow of control. On x86-64 a switch is a few instructions; elsewhere it is
// swapcontext, which makes a system call.
class Context {
 public:
  // `entry` must never return. The stack's end is aligned to 16 bytes.
  void prepare(std::byte* stack, size_t size, void (*entry)());
  // Suspends the caller into this context.
  void switchTo(Context& next);

 private:
#ifdef __x86_64__
  void* stackPointer_ = nullptr;
#else
  ucontext_t context_;
#endif
};

}  // namespace partita::twin
