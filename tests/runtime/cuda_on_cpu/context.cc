#include "tests/runtime/cuda_on_cpu/context.h"

#ifdef __x86_64__

extern "C" void partitaSwitchStacks(void** save, void* load);

// Saves the six registers that the System V ABI makes a callee preserve.
asm(R"(
  .pushsection .text
  .globl partitaSwitchStacks
  .hidden partitaSwitchStacks
  .type partitaSwitchStacks, @function
partitaSwitchStacks:
  .irp name, rbp, rbx, r12, r13, r14, r15
  pushq %\name
  .endr
  movq %rsp, (%rdi)
  movq %rsi, %rsp
  .irp name, r15, r14, r13, r12, rbx, rbp
  popq %\name
  .endr
  retq
  .popsection
)");

namespace partita::twin {

void Context::prepare(std::byte* stack, size_t size, void (*entry)()) {
  // From the top: entry's own return address, entry, and the six registers.
  auto* top = reinterpret_cast<void (**)()>(stack + size);
  top[-1] = nullptr;
  top[-2] = entry;
  stackPointer_ = static_cast<void*>(top - 8);
}

void Context::switchTo(Context& next) { partitaSwitchStacks(&stackPointer_, next.stackPointer_); }

}  // namespace partita::twin

#else

namespace partita::twin {

void Context::prepare(std::byte* stack, size_t size, void (*entry)()) {
  getcontext(&context_);
  context_.uc_stack.ss_sp = stack;
  context_.uc_stack.ss_size = size;
  context_.uc_link = nullptr;
  makecontext(&context_, entry, 0);
}

void Context::switchTo(Context& next) { swapcontext(&context_, &next.context_); }

}  // namespace partita::twin

#endif
