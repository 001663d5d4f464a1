// The ChaCha20 block function of RFC 8439.
#include "block.cuh"

struct Stream { u32 w[11]; };  // the key, then the nonce; passed by value

INLINE void mix(u32& a, u32 b, u32& d, int bits) {
  a += b;
  d = __funnelshift_l(d ^ a, d ^ a, bits);
}

INLINE void quarter_round(u32& a, u32& b, u32& c, u32& d) {
  mix(a, b, d, 16), mix(c, d, b, 12), mix(a, b, d, 8), mix(c, d, b, 7);
}

INLINE Block chacha(const Stream& s, u32 counter) {
  const Block start = {{0x61707865, 0x3320646e, 0x79622d32, 0x6b206574, s.w[0], s.w[1], s.w[2], s.w[3],
                        s.w[4], s.w[5], s.w[6], s.w[7], counter, s.w[8], s.w[9], s.w[10]}};
  Block x = start;
  _Pragma("unroll 2") for (int round = 0; round < 20; round += 2) {
    UNROLL for (int j = 0; j < 4; j++) quarter_round(x.w[j], x.w[4 + j], x.w[8 + j], x.w[12 + j]);
    UNROLL for (int j = 0; j < 4; j++)
      quarter_round(x.w[j], x.w[4 + (j + 1) % 4], x.w[8 + (j + 2) % 4], x.w[12 + (j + 3) % 4]);
  }
  EACH_WORD x.w[j] += start.w[j];
  return x;
}
