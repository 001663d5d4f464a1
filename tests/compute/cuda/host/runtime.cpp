// Runs a kernel on the host: blocks one after another, and a block's threads as fibers that switch at barriers.
//
// Kernels are compiled with the sanitizers' instrumentation, and the handlers at the end of this file take its place.
// A warp runs as far ahead of the others as it may, in an order that alternates, so a missing barrier shows.
#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>

#include <initializer_list>

#include "cuda.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;
uint4 shared[(228 << 10) / 16];

namespace {

constexpr int MAX_THREADS = 1024, STACK_BYTES = 32 << 10;
enum State { READY, AT_SYNCWARP, AT_SHUFFLE, AT_MMA, AT_SYNCTHREADS, DONE };

struct Thread {
  jmp_buf resume;
  State state;
  unsigned given[6], result;
  int* sums;
};
struct Region { uintptr_t start, size; };

Thread threads[MAX_THREADS], *current;
alignas(16) char stacks[MAX_THREADS][STACK_BYTES];
jmp_buf scheduler, failure;
char message[200];
void (*kernel)(const char*);
const char* parameters;
const Region* regions;
int region_count, last_region;
uintptr_t shared_bytes;

[[noreturn]] void fail(const char* what, uintptr_t address = 0) {
  snprintf(message, sizeof message, "%s (address %#lx, block %u %u %u, thread %u)", what, address, blockIdx.x,
           blockIdx.y, blockIdx.z, threadIdx.x);
  _longjmp(failure, 1);
}

void pause_at(State state) {
  current->state = state;
  if (!_setjmp(current->resume)) _longjmp(scheduler, 1);
}

void thread_main() {
  for (;;) {
    pause_at(DONE);
    kernel(parameters);
  }
}

// The slow but portable way onto a new stack, taken once for each thread.
int started;
void start_thread(int index) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stacks[index], context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, thread_main, 0);
  current = &threads[index];
  if (!_setjmp(scheduler)) setcontext(&context);
}

void resume(int index) {
  current = &threads[index], threadIdx = {(unsigned)index, 0, 0};
  if (!_setjmp(scheduler)) _longjmp(current->resume, 1);
}

// mma.m16n8k32.row.col.s32.s8.u8.s32, with the fragments of the PTX manual.
void multiply(Thread* warp) {
  int8_t a[16][32];
  uint8_t b[8][32];
  for (int lane = 0; lane < 32; lane++) {
    const int g = lane / 4, t = lane % 4;
    for (int r = 0; r < 4; r++) memcpy(&a[g + r % 2 * 8][4 * t + r / 2 * 16], &warp[lane].given[r], 4);
    for (int r = 0; r < 2; r++) memcpy(&b[g][4 * t + r * 16], &warp[lane].given[4 + r], 4);
  }
  for (int lane = 0; lane < 32; lane++)
    for (int r = 0; r < 4; r++) {
      int sum = 0;
      for (int k = 0; k < 32; k++) sum += a[lane / 4 + r / 2 * 8][k] * b[lane % 4 * 2 + r % 2][k];
      warp[lane].sums[r] += sum;
    }
}

State run_warp(int first, bool backwards) {
  Thread* warp = &threads[first];
  for (;;) {
    for (int lane = 0; lane < 32; lane++) resume(first + (backwards ? 31 - lane : lane));
    const State state = warp[0].state;
    for (int lane = 0; lane < 32; lane++)
      if (warp[lane].state != state) fail("a warp's threads wait for different things");
    if (state >= AT_SYNCTHREADS) return state;
    if (state == AT_MMA) multiply(warp);
    if (state == AT_SHUFFLE)
      for (int lane = 0; lane < 32; lane++) warp[lane].result = warp[lane ^ warp[lane].given[1]].given[0];
  }
}

void run_block(bool backwards) {
  memset(shared, 0xA5, shared_bytes);
  for (const int warps = blockDim.x / 32;;) {
    int done = 0;
    for (int i = 0; i < warps; i++) done += run_warp(32 * (backwards ? warps - 1 - i : i), backwards) == DONE;
    if (done == warps) return;
    if (done) fail("some warps ended while others wait at a barrier");
  }
}

inline bool within(uintptr_t address, uintptr_t size, uintptr_t start, uintptr_t length) {
  return address >= start && address + size <= start + length;
}

inline void check(uintptr_t address, uintptr_t size) {
  if (within(address, size, (uintptr_t)stacks, sizeof stacks)) return;
  if (within(address, size, (uintptr_t)shared, shared_bytes)) return;
  for (int tried = 0; tried < region_count; tried++, last_region = (last_region + 1) % region_count)
    if (within(address, size, regions[last_region].start, regions[last_region].size)) return;
  for (const dim3* index : {&threadIdx, &blockIdx, &blockDim, &gridDim})
    if (within(address, size, (uintptr_t)index, sizeof *index)) return;
  fail("out of bounds", address);
}

}  // namespace

void __syncthreads() { pause_at(AT_SYNCTHREADS); }
void __syncwarp() { pause_at(AT_SYNCWARP); }

unsigned __shfl_xor_sync(unsigned mask, unsigned value, int lanes) {
  if (~mask) fail("only whole warps can shuffle here");
  current->given[0] = value, current->given[1] = lanes;
  pause_at(AT_SHUFFLE);
  return current->result;
}

void host_mma(int (&c)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
  const unsigned given[] = {a0, a1, a2, a3, b0, b1};
  memcpy(current->given, given, sizeof given);
  current->sums = c;
  pause_at(AT_MMA);
}

// Returns null, or what went wrong. The kernel may touch only `allowed`, which includes the buffer of parameters.
extern "C" const char* launch(void (*call)(const char*), const char* buffer, const unsigned* grid, int block,
                              int shared_size, const Region* allowed, int allowed_count) {
  static unsigned blocks_run;
  kernel = call, parameters = buffer, shared_bytes = shared_size;
  regions = allowed, region_count = allowed_count, last_region = 0;
  gridDim = {grid[0], grid[1], grid[2]}, blockDim = {(unsigned)block, 1, 1};
  if (_setjmp(failure)) {
    started = 0;
    return message;
  }
  if (block % 32 || block > MAX_THREADS) fail("a block must be 1 to 32 whole warps");
  while (started < block) start_thread(started++);
  for (blockIdx.z = 0; blockIdx.z < gridDim.z; blockIdx.z++)
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
      for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) run_block(blocks_run++ % 2);
  return nullptr;
}

#define ACCESS(size) \
  void __asan_load##size##_noabort(uintptr_t address) { check(address, size); } \
  void __asan_store##size##_noabort(uintptr_t address) { check(address, size); }

extern "C" {
ACCESS(1) ACCESS(2) ACCESS(4) ACCESS(8) ACCESS(16)
void __asan_loadN_noabort(uintptr_t address, uintptr_t size) { check(address, size); }
void __asan_storeN_noabort(uintptr_t address, uintptr_t size) { check(address, size); }
void __asan_handle_no_return() {}
void __ubsan_handle_type_mismatch_v1(void*, uintptr_t address) { fail("misaligned", address); }
}
