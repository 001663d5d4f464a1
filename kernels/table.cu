// Moves spectra into and out of a table, whose tiles lie in device memory or in pinned host memory.
//
// A tile is u16 [eye][WIDTH][32 slots][96]. A slot's address is that of its first row.
#include "common.cuh"

constexpr int ROW = 12;  // uint4 in 96 residues

// addresses: [slots].  spectra: [slots][rows][ROW], with rows = eyes x WIDTH.
KERNEL copy_slots(const u64* addresses, i64 slots, i64 rows, i64 writing, uint4* spectra) {
  const i64 i = thread_index(), slot = i / (rows * ROW), within = i % (rows * ROW);
  if (slot >= slots) return;
  uint4* stored = (uint4*)addresses[slot] + within / ROW * 32 * ROW + within % ROW;
  if (writing) *stored = spectra[i];
  else spectra[i] = *stored;
}
