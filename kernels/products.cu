// One dot product of length 96 modulo P for each frequency, query and entry of one eye.
//
// A block owns two frequencies (x) and `group` octets of queries (y), whose probes it holds in shared memory, and a
// share of the tiles (z). A warp keeps a tile in registers while it meets every octet.
#include "mma.cuh"

constexpr int WARPS = 12;
constexpr int OCTET = 2 * 6 * 32;                         // uint4 of probes: frequencies, fragments, lanes
constexpr int BIAS = (192 * 255 * (P / 2) / P + 1) * P;  // a multiple of P that puts every sum in [0, 2^32)

// addresses: [tiles], of tiles u16 [eye][WIDTH][32][96].
// probes:    [WIDTH / 2][octets][OCTET], with zeros after the last query.
// out:       [queries][tiles][WIDTH / 2][32 entries] words, each the residues of two frequencies.
// shared:    [group][OCTET].
KERNEL __launch_bounds__(32 * WARPS, 1)
products(const u64* addresses, i64 tiles, i64 eye, const uint4* probes, i64 queries, i64 group, uint4* out) {
  const int lane = threadIdx.x & 31, g = lane >> 2, t = lane & 3, f2 = blockIdx.x;
  const int octets = (queries + 7) / 8, begin = blockIdx.y * group, count = min((int)group, octets - begin);
  for (int i = threadIdx.x; i < count * OCTET; i += 32 * WARPS)
    shared[i] = probes[((i64)f2 * octets + begin) * OCTET + i];
  __syncthreads();

  const int start = blockIdx.z * WARPS + (threadIdx.x >> 5), stride = gridDim.z * WARPS, last = tiles - 1;
  u64 address = addresses[min(start, last)];
  for (int tile = start; tile <= last; tile += stride) {
    const uint4* rows = (const uint4*)address + (eye * WIDTH + 2 * f2) * 32 * 12 + t;
    address = addresses[min(tile + stride, last)];  // a turn ahead, so that the next loads do not wait for it
    uint4 b[2][4][3];
    UNROLL for (int f = 0; f < 2; f++) UNROLL for (int n = 0; n < 4; n++) {
      const int entry = 16 * (n / 2) + 4 * (g / 2) + 2 * (n % 2) + g % 2;  // so that a lane ends with four in a row
      UNROLL for (int i = 0; i < 3; i++) b[f][n][i] = __ldg(rows + (32 * f + entry) * 12 + 4 * i);
    }
    for (int o = 0; o < count; o++) {
      u32 r[8];
      UNROLL for (int f = 0; f < 2; f++) {
        int c[4][4];
        UNROLL for (int n = 0; n < 4; n++) c[n][0] = c[n][1] = BIAS, c[n][2] = c[n][3] = 0;
        UNROLL for (int i = 0; i < 3; i++) {
          const uint4* held = shared + o * OCTET + f * 192 + i * 64 + lane;
          const uint4 a0 = held[0], a1 = held[32];
          UNROLL for (int n = 0; n < 4; n++) mma(c[n], a0, b[f][n][i].x, b[f][n][i].y);
          UNROLL for (int n = 0; n < 4; n++) mma(c[n], a1, b[f][n][i].z, b[f][n][i].w);
        }
        UNROLL for (int j = 0; j < 8; j++) {
          const u32 v = ((u32)c[j / 2][j % 2] + 256u * (u32)c[j / 2][2 + j % 2]) % P;
          r[j] = f ? __byte_perm(r[j], v, 0x5410) : v;
        }
      }
      const int query = (begin + o) * 8 + g;
      if (query < (int)queries) {
        uint4* to = out + ((u64)(query * (int)tiles + tile) * (WIDTH / 2) + f2) * 8 + t;
        to[0] = make_uint4(r[0], r[1], r[2], r[3]);
        to[4] = make_uint4(r[4], r[5], r[6], r[7]);
      }
    }
  }
}
