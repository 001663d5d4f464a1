// Residues modulo P to left operands of mma.cuh: the probes, and the inverse transform.
#include "common.cuh"

// Two residues face four bytes, so they become x, 256x, y, 256y. Each is centred and split into two signed limbs.
INLINE void limbs(u32 x, u32 y, u32& low, u32& high) {
  low = high = 0;
  UNROLL for (int j = 0; j < 4; j++) {
    const int centred = (int)((((j < 2 ? x : y) << 8 * (j % 2)) + P / 2) % P) - P / 2;
    low |= (u32)(centred & 255) << 8 * j;
    high |= (u32)((centred + 128) >> 8 & 255) << 8 * j;
  }
}

// residues: [count][4].  out: [count], one lane's part of a fragment each.
KERNEL fragments(const u16* residues, i64 count, uint4* out) {
  const i64 i = thread_index();
  if (i >= count) return;
  uint4 a;
  limbs(residues[4 * i], residues[4 * i + 1], a.x, a.y);
  limbs(residues[4 * i + 2], residues[4 * i + 3], a.z, a.w);
  out[i] = a;
}
