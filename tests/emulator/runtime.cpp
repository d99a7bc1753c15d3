// Runs a launch on the calling thread, one block at a time, with a fiber for each CUDA thread that waits.
//
// A thread runs until it waits or ends, and the threads it wakes run next. So one warp gets as far ahead
// of the others as the barriers let it, which is the order most likely to expose a missing one.
// The caller holds a lock: all state here is global.
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>

#include <algorithm>
#include <cmath>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <vector>

#include "fibers.h"

struct uint3 { unsigned x, y, z; };
extern "C" { uint3 emu_thread, emu_block, emu_block_size, emu_grid_size; }

namespace {
using Word = unsigned long long;
enum Collective { SYNC, SHUFFLE, BALLOT, MATCH };
constexpr int MOST = 1024;
constexpr size_t SHARED_LIMIT = 48 << 10;
constexpr Word POISON = 0x7fff7fff7fff7fff;  // NaN in every floating type, huge in every integer type

struct Thread { uint3 index; Fiber* fiber; unsigned mask; int kind, source; Word value, result; };
struct Warp { unsigned alive, waiting; };

void (*kernel)(void**);
void** arguments;
Thread threads[MOST];
Warp warps[MOST / 32];
Fiber host, fibers[MOST + 1], *running, *spare[MOST + 1];
int size, current, alive, spares, prepared;
int unstarted[MOST], unstarted_count, ready[MOST], ready_count;
int at_barrier, barrier_line, lane_order[32];
std::vector<const volatile void*> shared;
size_t shared_bytes;
Word random_state;

bool launching;
pthread_t launcher;
sigjmp_buf escape;
char message[512];
void* fault_address;
constexpr int SIGNALS[] = {SIGSEGV, SIGBUS, SIGFPE};
struct sigaction previous_actions[NSIG];

[[noreturn]] void fail(const char* format, ...) {
  va_list values;
  va_start(values, format);
  const int length = vsnprintf(message, 400, format, values);
  va_end(values);
  snprintf(message + length, sizeof message - length, " in thread (%u, %u, %u) of block (%u, %u, %u)",
           emu_thread.x, emu_thread.y, emu_thread.z, emu_block.x, emu_block.y, emu_block.z);
  siglongjmp(escape, 1);
}

void on_signal(int number, siginfo_t* info, void*) {
  if (!pthread_equal(pthread_self(), launcher)) {  // not ours: fault again, into the usual handler
    sigaction(number, &previous_actions[number], nullptr);
    return;
  }
  if (number == SIGFPE) fail("integer division by zero");
  fault_address = info->si_addr;
  fail("out-of-bounds access at %p", info->si_addr);
}

unsigned random_below(unsigned bound) {
  random_state = random_state * 6364136223846793005 + 1442695040888963407;
  return (random_state >> 32) * bound >> 32;
}

template <class T>
void permute(T* order, unsigned count) {
  for (unsigned i = 0; i < count; ++i) {
    order[i] = i;
    std::swap(order[i], order[random_below(i + 1)]);
  }
}

// Lists the live threads but `except`, warp by warp, in a random order.
int list_threads(int* list, int except) {
  int order[MOST / 32], count = 0;
  permute(order, (size + 31) / 32);
  for (int i = 0; i < (size + 31) / 32; ++i) {
    const int flip = random_below(32);
    for (int k = 0; k < 32; ++k) {
      const int lane = lane_order[k] ^ flip, id = order[i] * 32 + lane;
      if (warps[order[i]].alive >> lane & 1 && id != except) list[count++] = id;
    }
  }
  return count;
}

void enter(int id) { current = id, emu_thread = threads[id].index; }
void work();

// Leaves the running fiber for a woken thread, else for one not yet started, else for the host.
void yield() {
  Fiber *from = running, *to = &host;
  if (ready_count) {
    enter(ready[--ready_count]);
    to = threads[current].fiber;
  } else if (unstarted_count) {
    to = spares ? spare[--spares] : &fibers[prepared];
    if (to == &fibers[prepared] && !to->prepare(work, prepared++)) fail("no memory for a stack");
  } else if (alive) {
    fail("deadlock: %d threads wait at __syncthreads and %d in warp operations", at_barrier, alive - at_barrier);
  }
  running = to;
  from->switch_to(*to);
}

void open_barrier(int except) { at_barrier = 0, ready_count = list_threads(ready, except); }

// Completes the warp operation that thread `id` waits in, if all its live partners have arrived.
bool complete(int id) {
  Warp& warp = warps[id / 32];
  Thread *lanes = threads + id / 32 * 32, &own = threads[id];
  const unsigned members = own.mask & warp.alive;
  if (members & ~warp.waiting) return false;
  unsigned votes = 0;
  for (unsigned rest = members; rest; rest &= rest - 1) {
    const int lane = __builtin_ctz(rest);
    if (lanes[lane].mask != own.mask || lanes[lane].kind != own.kind) return false;
    votes |= unsigned(lanes[lane].value & 1) << lane;
  }
  const int first = ready_count;
  for (unsigned rest = members; rest; rest &= rest - 1) {
    Thread& thread = lanes[__builtin_ctz(rest)];
    if (own.kind == SHUFFLE) {
      thread.result = members >> thread.source & 1 ? lanes[thread.source].value : POISON;
    } else if (own.kind == MATCH) {
      thread.result = 0;
      for (int lane = 0; lane < 32; ++lane) thread.result |= members & unsigned(lanes[lane].value == thread.value) << lane;
    } else {
      thread.result = votes;
    }
    if (&thread - threads != current) ready[ready_count++] = &thread - threads;
  }
  if (random_below(2)) std::reverse(ready + first, ready + ready_count);
  warp.waiting &= ~members;
  return true;
}

// A thread that has ended counts as having arrived wherever others wait for it.
void retire() {
  Warp& warp = warps[current / 32];
  const unsigned own = 1u << current % 32;
  warp.alive &= ~own, --alive;
  for (unsigned rest = warp.waiting; rest; rest &= (rest - 1) & warp.waiting) {
    const int id = current / 32 * 32 + __builtin_ctz(rest);
    if (threads[id].mask & own) complete(id);
  }
  if (at_barrier && at_barrier == alive) open_barrier(-1);
}

// Threads that never wait follow each other on one fiber, with no switch.
void work() {
  for (;;) {
    while (unstarted_count && !ready_count) {
      enter(unstarted[--unstarted_count]);
      threads[current].fiber = running;
      kernel(arguments);
      retire();
    }
    spare[spares++] = running;
    yield();
  }
}

void run_block() {
  for (int first = 0; first < size; first += 32) warps[first / 32] = {~0u >> (32 - std::min(32, size - first)), 0};
  alive = size, at_barrier = ready_count = 0, shared_bytes = 0;
  shared.clear();
  unstarted_count = list_threads(unstarted, -1);
  running = &host;
  yield();
}

void run_grid() {
  const uint3 grid = emu_grid_size, block = emu_block_size;
  size = block.x * block.y * block.z, spares = prepared = 0;
  for (unsigned id = 0; id < unsigned(size); ++id)
    threads[id].index = {id % block.x, id / block.x % block.y, id / block.x / block.y};
  permute(lane_order, 32);
  static std::vector<unsigned> order;
  order.resize(size_t(grid.x) * grid.y * grid.z);
  permute(order.data(), order.size());
  for (const unsigned id : order) {
    emu_block = {id % grid.x, id / grid.x % grid.y, id / grid.x / grid.y};
    run_block();
  }
}

#if defined(__x86_64__)
constexpr Word FLUSH = 0x8040;
Word float_mode() { return __builtin_ia32_stmxcsr(); }
void set_float_mode(Word mode) { __builtin_ia32_ldmxcsr(mode); }
#elif defined(__aarch64__)
constexpr Word FLUSH = 1 << 24;
Word float_mode() { Word mode; asm volatile("mrs %0, fpcr" : "=r"(mode)); return mode; }
void set_float_mode(Word mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
constexpr Word FLUSH = 0;
Word float_mode() { return 0; }
void set_float_mode(Word) {}
#endif

struct Location { const char* file; unsigned line, column; };
}  // namespace

extern "C" {
// Returns null, or what went wrong. `shape` is the grid and then the block.
const char* emu_launch(void (*call)(void**), void** values, const uint3* shape, Word seed, int portable,
                       int flush) {
  kernel = call, arguments = values, emu_grid_size = shape[0], emu_block_size = shape[1];
  random_state = seed * 0x9e3779b97f4a7c15 + 1, launcher = pthread_self(), fault_address = nullptr, *message = 0;
#ifndef __x86_64__
  portable = true;
#endif
  Fiber::portable = portable;
  static char signal_stack[1 << 17];
  stack_t own_stack = {signal_stack, 0, sizeof signal_stack}, previous_stack;
  sigaltstack(&own_stack, &previous_stack);
  struct sigaction action = {};
  action.sa_sigaction = on_signal, action.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK;
  for (const int number : SIGNALS) sigaction(number, &action, &previous_actions[number]);
  const Word mode = float_mode();
  if (flush) set_float_mode(mode | FLUSH);
  launching = true;
  if (!sigsetjmp(escape, 0)) run_grid();
  launching = false;
  set_float_mode(mode);
  for (const int number : SIGNALS) sigaction(number, &previous_actions[number], nullptr);
  sigaltstack(&previous_stack, nullptr);
  return *message ? message : nullptr;
}

void* emu_fault_address() { return fault_address; }

void emu_barrier(int line) {
  if (at_barrier && line != barrier_line) fail("divergent barriers at lines %d and %d", barrier_line, line);
  barrier_line = line;
  if (++at_barrier == alive) return open_barrier(current);
  yield();
}

Word emu_warp(int kind, unsigned mask, Word value, int source) {
  Thread& own = threads[current];
  if (!(mask >> current % 32 & 1)) fail("a warp operation's mask %#x leaves out the calling lane", mask);
  own.kind = kind, own.mask = mask, own.value = value, own.source = source;
  warps[current / 32].waiting |= 1u << current % 32;
  if (!complete(current)) yield();
  return own.result;
}

// Follows each __shared__ declaration. The first thread of a block to reach it poisons the variable.
int emu_share(const volatile void* address, size_t bytes) {
  if (!launching || !pthread_equal(pthread_self(), launcher)) return 0;  // file scope: the library is loading
  if (std::find(shared.begin(), shared.end(), address) != shared.end()) return 0;
  shared.push_back(address);
  if ((shared_bytes += bytes) > SHARED_LIMIT) fail("%zu bytes of shared memory, above 48 KiB,", shared_bytes);
  for (size_t at = 0; at < bytes; at += 8) memcpy((char*)address + at, &POISON, std::min<size_t>(8, bytes - at));
  return 0;
}

void emu_trap() { fail("__trap()"); }

// g++ calls these two for -fsanitize=alignment,bounds.
void __ubsan_handle_type_mismatch_v1_abort(const Location* where, void* address) {
  fail("misaligned access at %p, line %u,", address, where->line);
}
void __ubsan_handle_out_of_bounds_abort(const Location* where, void*) {
  fail("out-of-bounds index into a local or shared array, line %u,", where->line);
}

unsigned short emu_narrow(double value, int fraction) {
  const int bias = (1 << (14 - fraction)) - 1, infinity = (2 * bias + 1) << fraction;
  const int sign = std::signbit(value) << 15;
  if (std::isnan(value)) return 0x7fff;
  if (std::isinf(value) || value == 0) return sign | (value == 0 ? 0 : infinity);
  const int exponent = std::max(std::ilogb(value), 1 - bias);
  const int steps = std::nearbyint(std::ldexp(std::fabs(value), fraction - exponent));
  return sign | std::min(((exponent + bias - 1) << fraction) + steps, infinity);  // a carry raises the exponent
}

float emu_widen_half(unsigned short raw) {
  const unsigned exponent = raw >> 10 & 31, fraction = raw & 1023;
  const unsigned normal = (exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13;
  const float size = exponent ? __builtin_bit_cast(float, normal) : fraction * 0x1p-24f;
  return raw >> 15 ? -size : size;
}
}
