// A Boolean circuit over planes of bits, in one pass. Its pads never leave the multiprocessor.
//
// A block owns SPAN words of every plane. Its threads first make the pads of those words, a ChaCha20 block each at a
// time, and then take a word each through the gates. sources.py writes the circuit into these macros:
//   STRIP, SPAN        a stream is read as [strips][its planes][STRIP] words, and SPAN is whole strips
//   STREAMS, PADS      how many streams there are, and how many planes they have in all
//   EACH_STREAM(DO)    DO(a stream, the planes of the streams before it, its own planes)
//   ARRAYS             the parameters for the inputs and the outputs, each u32 [planes][words]
//   GATES              the statements for one word, which reach memory through AT and PAD
#include "chacha.cuh"

constexpr int THREADS = 128, BLOCKS = SPAN / 16;  // of ChaCha20, in one plane

struct Streams { Stream of[STREAMS + 1]; };  // and a spare, since an array cannot be empty

#define AT(array, plane) array[plane * (u32)words + word]  // 64 bits would load the pipes that ChaCha20 needs
#define PAD(before, planes, plane) ((const u32*)shared)[before * SPAN + (i / STRIP * planes + plane) * STRIP + i % STRIP]
#define FIND(index, before, planes) \
  if (task >= before * BLOCKS) stream = index, counter = blockIdx.x * (planes * BLOCKS) + task - before * BLOCKS;

// shared: each stream's part in turn, [PADS][SPAN] words in all.
KERNEL __launch_bounds__(THREADS, 3) circuit(i64 words, Streams streams, ARRAYS) {
  _Pragma("unroll 1") for (int task = threadIdx.x; task < PADS * BLOCKS; task += THREADS) {
    u32 stream = 0, counter = 0;
    EACH_STREAM(FIND)
    store_aligned(shared + 4 * task, chacha(streams.of[stream], counter));
  }
  __syncthreads();
  const u32 first = blockIdx.x * SPAN, count = min((u32)words - first, (u32)SPAN);
  for (u32 i = threadIdx.x; i < count; i += THREADS) {
    const u32 word = first + i;
    GATES
  }
}
