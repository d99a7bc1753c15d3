// Stacks and context switches: hand-written on x86-64, ucontext elsewhere or on request.
#pragma once
#include <sys/mman.h>
#include <ucontext.h>

#include <cstddef>

#ifdef __x86_64__
// Pushes the callee-saved registers, leaves the stack pointer in *from, and pops them from `to`.
extern "C" __attribute__((visibility("hidden"))) void emu_swap(void** from, void* to);
asm(R"(
  .pushsection .text
  .globl emu_swap
  .hidden emu_swap
emu_swap:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");
#endif

struct Fiber {
  static constexpr size_t STACK = 256 << 10, GUARD = 64 << 10;
  static inline bool portable;
  void* top;
  char* stack;
  ucontext_t* context;

  // Makes the next switch to this fiber call `body`, which must never return.
  bool prepare(void (*body)(), int index) {
    if (!stack) {
      void* area = mmap(nullptr, GUARD + STACK, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
      if (area == MAP_FAILED || mprotect((char*)area + GUARD, STACK, PROT_READ | PROT_WRITE)) return false;
      stack = (char*)area + GUARD;
    }
    const size_t size = STACK - index % 64 * 576;  // staggered, or all stack tops share a few cache sets
    if (portable) {
      getcontext(saved());
      context->uc_stack = {stack, 0, size};
      makecontext(context, body, 0);
    } else {
      void** frame = (void**)(stack + size) - 8;  // six registers, the address to enter, and alignment
      frame[6] = (void*)body, frame[7] = nullptr, top = frame;
    }
    return true;
  }

  void switch_to(Fiber& next) {
#ifdef __x86_64__
    if (!portable) return emu_swap(&top, next.top);
#endif
    swapcontext(saved(), next.saved());
  }

  ucontext_t* saved() { return context ? context : context = new ucontext_t(); }
};
