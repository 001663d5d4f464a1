// ChaCha20-Poly1305 of RFC 8439 without associated data, in either direction, in one pass over the message.
//
// The tag is a polynomial in r. Counted from the message's end, the 64-byte block d has the weight r^(4d), so
// `seal_spans` sums each SPAN of whole blocks alone, and `seal_end` sums those sums and adds the ragged end.
#include "chacha.cuh"
#include "poly1305.cuh"

constexpr int THREAD_BITS = 7, THREADS = 1 << THREAD_BITS, SPAN_BITS = 10, SPAN = 1 << SPAN_BITS;

struct Shared {
  Poly r;
  u32 s[4];
  Poly squares[THREAD_BITS + 1];  // x, x^2, x^4...
  Poly sums[THREADS / 32];
};
static_assert(sizeof(Shared) == 276, "the launcher gives this size");

// Derives the one-time key, and the squares of x = r^(2^doublings).
INLINE void start(Shared& held, const Stream& stream, int doublings) {
  if (threadIdx.x == 0) {
    const Block key = chacha(stream, 0);
    const u32 clamp = 0x0ffffffc;
    Poly x = held.r = poly(key.w[0] & (clamp | 3), key.w[1] & clamp, key.w[2] & clamp, key.w[3] & clamp, 0);
    UNROLL for (int j = 0; j < 4; j++) held.s[j] = key.w[4 + j];
    _Pragma("unroll 1") for (int k = -doublings; k <= THREAD_BITS; k++) {
      if (k >= 0) held.squares[k] = x;
      x = multiply_add(x, x, Poly{});
    }
  }
  __syncthreads();
}

// The sum of term(d) x^d for d below `count`. All threads call it, and thread 0 gets the sum.
template <class Term>
INLINE Poly evaluate(Shared& held, int count, Term term) {
  Poly h = {};
  for (int d = (count + THREADS - 1) / THREADS * THREADS - THREADS + threadIdx.x; d >= 0; d -= THREADS)
    if (d < count) h = multiply_add(h, held.squares[THREAD_BITS], term(d));
  _Pragma("unroll 1") for (int k = 0; k < 5; k++) {
    Poly higher;
    UNROLL for (int j = 0; j < 5; j++) higher.limb[j] = __shfl_xor_sync(~0u, h.limb[j], 1 << k);
    h = multiply_add(higher, held.squares[k], h);
  }
  if (threadIdx.x % 32 == 0) held.sums[threadIdx.x / 32] = h;
  __syncthreads();
  if (threadIdx.x == 0) {
    h = held.sums[THREADS / 32 - 1];
    for (int warp = THREADS / 32 - 2; warp >= 0; warp--) h = multiply_add(h, held.squares[5], held.sums[warp]);
  }
  return h;
}

INLINE Poly piece(const Block& text, int j) {
  return poly(text.w[4 * j], text.w[4 * j + 1], text.w[4 * j + 2], text.w[4 * j + 3], 1);
}

// in, out: [bytes], of which this does the whole blocks; `out` is aligned.  sums: [spans], the last span first.
KERNEL __launch_bounds__(THREADS)
seal_spans(Stream stream, const u8* in, i64 bytes, i64 unsealing, uint4* out, Poly* sums) {
  Shared& held = *(Shared*)shared;
  start(held, stream, 2);
  const Poly r = held.r;
  const i64 end = bytes / 64 - (i64)blockIdx.x * SPAN;
  const Poly sum = evaluate(held, min(end, (i64)SPAN), [&](int d) {
    const i64 i = end - 1 - d;
    const Block given = load(in, bytes, i), made = given ^ chacha(stream, i + 1);
    store_aligned(out + 4 * i, made);
    Block text;
    EACH_WORD text.w[j] = unsealing ? given.w[j] : made.w[j];
    Poly h = piece(text, 0);
    UNROLL for (int j = 1; j < 4; j++) h = multiply_add(h, r, piece(text, j));
    return h;
  });
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

// One block of threads. Sealing puts the tag after `out`; unsealing sets `wrong` if it is not the one after `in`.
KERNEL __launch_bounds__(THREADS)
seal_end(Stream stream, const u8* in, i64 bytes, i64 unsealing, u8* out, const Poly* sums, i64 spans, bool* wrong) {
  Shared& held = *(Shared*)shared;
  start(held, stream, 2 + SPAN_BITS);
  Poly h = evaluate(held, spans, [&](int d) { return sums[d]; });
  if (threadIdx.x) return;

  const i64 i = bytes / 64;
  const int left = bytes % 64;
  Block text = load(in, bytes, i);
  const Block made = text ^ chacha(stream, i + 1);
  UNROLL for (int j = 0; j < 64; j++) {
    if (j >= left) continue;
    out[64 * i + j] = made.w[j / 4] >> 8 * (j % 4);
    if (!unsealing) text.w[j / 4] ^= (text.w[j / 4] ^ made.w[j / 4]) & 255u << 8 * (j % 4);
  }
  UNROLL for (int j = 0; j < 4; j++) if (16 * j < left) h = multiply_add(h, held.r, piece(text, j));
  h = multiply_add(h, held.r, poly(0, 0, bytes, bytes >> 32, 1));

  u32 tag[4], difference = 0;
  finish(multiply_add(h, held.r, Poly{}), held.s, tag);
  UNROLL for (int j = 0; j < 16; j++) {
    const u8 byte = tag[j / 4] >> 8 * (j % 4);
    if (unsealing) difference |= byte ^ in[bytes + j];
    else out[bytes + j] = byte;
  }
  if (unsealing) *wrong = difference != 0;
}
