// The part of CUDA C++ that the kernels use, for a host compiler. runtime.cpp runs their threads.
#pragma once

#define __global__
#define __device__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(...)

struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(8) uint2 { unsigned x, y; };
struct dim3 { unsigned x, y, z; };

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads();
void __syncwarp();
unsigned __shfl_xor_sync(unsigned mask, unsigned value, int lanes);
void host_mma(int (&c)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1);

inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }
template <class T> T min(T a, T b) { return a < b ? a : b; }
template <class T> T __ldg(const T* address) { return *address; }
template <class T> T __ldcs(const T* address) { return *address; }

inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return ((unsigned long long)high << 32 | low) << (shift & 31) >> 32;
}

inline unsigned __byte_perm(unsigned x, unsigned y, unsigned selector) {
  const unsigned long long bytes = (unsigned long long)y << 32 | x;
  unsigned out = 0;
  for (int i = 0; i < 4; i++) out |= (bytes >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
  return out;
}

// Each kernel is exported with the size of its parameters and a way to call it on a buffer of them.
template <class T> T take_parameter(const char*& buffer) {
  T value;
  __builtin_memcpy(&value, buffer, sizeof(T));
  buffer += sizeof(T);
  return value;
}

template <class... T> struct Call {
  Call(void (*kernel)(T...), T... parameters) { kernel(parameters...); }
};

template <class... T> void call_kernel(void (*kernel)(T...), const char* buffer) {
  Call<T...>{kernel, take_parameter<T>(buffer)...};  // braces fix the order
}

#define UNCHECKED __attribute__((no_sanitize("kernel-address", "alignment")))

template <class... T> UNCHECKED int parameter_sizes(void (*)(T...), int* sizes) {
  int count = 0;
  ((sizes[count++] = sizeof(T)), ...);
  return count;
}

#define EXPORT(kernel) \
  extern "C" void call_##kernel(const char* buffer) { call_kernel(kernel, buffer); } \
  extern "C" UNCHECKED int sizes_##kernel(int* sizes) { return parameter_sizes(kernel, sizes); }
