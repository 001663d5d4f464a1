// Gates on shared bits, with their pads made in registers. A thread owns one block of each array and stream.
#include "chacha.cuh"

// One party's component of the majority of a, b and c. With c zero, that is a AND b.
// Every array is [words]; 0 is the party's own component and 1 the previous one; null is zero.
KERNEL majority(const u32* a0, const u32* a1, const u32* b0, const u32* b1, const u32* c0, const u32* c1, Stream pad0,
                Stream pad1, i64 words, u32* out) {
  const i64 i = thread_index();
  if (16 * i >= words) return;
  const Block own = load(c0, words, i), previous = load(c1, words, i);
  const Block x0 = load(a0, words, i) ^ own, y0 = load(b0, words, i) ^ own;
  Block z = (x0 & (y0 ^ load(b1, words, i) ^ previous)) ^ own;
  z = z ^ ((load(a1, words, i) ^ previous) & y0);
  store(out, words, i, z ^ chacha(pad0, i) ^ chacha(pad1, i));
}

enum Term { ABSENT, PLUS_ARRAY, PLUS_STREAM, MINUS_STREAM };

// Adds one plane of a term. Subtraction adds the complement, with a first carry of one.
INLINE void add_term(Block& sum, Block& carry, i64 term, const u32* array, const Stream& stream, i64 words,
                     i64 plane, i64 i) {
  if (term == ABSENT) return;
  Block b;
  if (term == PLUS_ARRAY) b = load(array + plane * words, words, i);
  else b = chacha(stream, plane * ((words + 15) / 16) + i) ^ filled(term == MINUS_STREAM ? ~0u : 0);
  const Block next = ((sum ^ carry) & (b ^ carry)) ^ carry;
  sum = sum ^ b ^ carry, carry = next;
}

// Bit-sliced planes plus or minus two terms. Every array is [bits][words], lowest bit first.
KERNEL add_planes(const u32* planes, i64 bits, i64 words, i64 term0, const u32* array0, Stream stream0, i64 term1,
                  const u32* array1, Stream stream1, u32* out) {
  const i64 i = thread_index();
  if (16 * i >= words) return;
  Block carry0 = filled(term0 == MINUS_STREAM ? ~0u : 0), carry1 = filled(term1 == MINUS_STREAM ? ~0u : 0);
  for (i64 plane = 0; plane < bits; plane++) {
    Block sum = load(planes + plane * words, words, i);
    add_term(sum, carry0, term0, array0, stream0, words, plane, i);
    add_term(sum, carry1, term1, array1, stream1, words, plane, i);
    store(out + plane * words, words, i, sum);
  }
}
