// Keystreams as arrays. A thread makes one block.
#include "chacha.cuh"

// out: [words].
KERNEL keystream(Stream stream, i64 words, u32* out) {
  const i64 i = thread_index();
  if (16 * i < words) store(out, words, i, chacha(stream, i));
}

// out: u16 [blocks][8], each floor(u x modulus / 2^64) for 64 bits u of the stream.
KERNEL residues(Stream stream, i64 blocks, i64 modulus, uint4* out) {
  const i64 i = thread_index();
  if (i >= blocks) return;
  const Block x = chacha(stream, i);
  u32 r[8];
  UNROLL for (int j = 0; j < 8; j++)
    r[j] = ((u64)x.w[2 * j + 1] * (u32)modulus + ((u64)x.w[2 * j] * (u32)modulus >> 32)) >> 32;
  out[i] = make_uint4(r[0] | r[1] << 16, r[2] | r[3] << 16, r[4] | r[5] << 16, r[6] | r[7] << 16);
}
