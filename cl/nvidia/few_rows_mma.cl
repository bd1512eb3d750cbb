// How gemm/few_rows.cl multiplies halves on tensor cores, if B is K-major. Follows gemm/tiled.cl
// and mma.cl.
//
// Work split: warps share k out, and compute the transposed product. Fragments come straight from
// memory, which keeps up only with loads of whole cache lines: lane 8i + c takes chunk c of line i.
// The instruction then sees each half of a line as a row or column of its own. Only the sums in
// which the halves match are kept, and each half counts as a team.
//
// Parameters: ITEMS. TILE_M is a multiple of 4, and TILE_N one of 8.

#define WARPS (ITEMS / WARP_SIZE)
#define LANES (2 * WARPS)
#define ROUND_ROWS TILE_M
#define SQUARES (TILE_N / 8)
#define HALVES (TILE_M / 4)
#define LINE 64  // Elements.
// How many lines of each row and column are loaded before the first is used.
#define AHEAD (TILE_M <= 4 ? 4 : 2)

typedef struct {
  float4 fragments[SQUARES][HALVES];
} Sums;

// Of four lines from `first` on.
INLINE const __global bits* chunk_in(const __global bits* matrix, size_t pitch, int first,
                                     int lines, uint p) {
  return matrix + min(first + (int)lane_number() / 8, lines - 1) * pitch + p;
}

INLINE Sums multiply(Sizes sizes, Share share, const __global bits* a, size_t a_pitch,
                     const __global bits* b, size_t b_pitch) {
  Sums sums = {0};
  const uint begin = (uint)get_local_id(0) / WARP_SIZE * LINE;
  uint4 columns[AHEAD][2 * SQUARES], rows[AHEAD][HALVES];
  // Chunks are loaded one pass of the loop before they are used. Within a pass, ptxas would move
  // each load down to its use.
  for (uint first = begin; begin < sizes.k; first += AHEAD * WARPS * LINE) {
    if (first > begin) {
#pragma unroll
      for (int step = 0; step < AHEAD * SQUARES * HALVES; ++step) {
        const int turn = step / (SQUARES * HALVES), j = step / HALVES % SQUARES, i = step % HALVES;
        const uint4 upper = columns[turn][2 * j], lower = columns[turn][2 * j + 1];
        float4* own = &sums.fragments[j][i];
        *own = mma((uint4)(upper.x, lower.x, upper.y, lower.y), rows[turn][i].lo, *own);
        *own = mma((uint4)(upper.z, lower.z, upper.w, lower.w), rows[turn][i].hi, *own);
      }
    }
    if (first >= sizes.k) break;
#pragma unroll
    for (int turn = 0; turn < AHEAD; ++turn) {
      const uint p = first + turn * WARPS * LINE + lane_number() % 8 * 8;
#pragma unroll
      for (int j = 0; j < 2 * SQUARES; ++j)
        columns[turn][j] = p < sizes.k
                               ? load_once(chunk_in(b, b_pitch, share.left + 4 * j, sizes.n, p))
                               : (uint4)0;
#pragma unroll
      for (int i = 0; i < HALVES; ++i)
        rows[turn][i] = p < sizes.k ? *(const __global uint4*)chunk_in(
                                          a, a_pitch, share.top + 4 * i, sizes.m, p)
                                    : (uint4)0;
    }
  }
  return sums;
}

INLINE void put_sums(Sums sums, int first, __local float4* shared) {
  const uint side = lane_number() / 4 % 2, team = (uint)get_local_id(0) / WARP_SIZE * 2 + side;
  __local float* own =
      (__local float*)shared + (team * ROUND_ROWS + lane_number() % 4) * TILE_N + lane_number() / 8;
#pragma unroll
  for (int step = 0; step < SQUARES * HALVES; ++step) {
    const int j = step / HALVES, i = step % HALVES;
    const float4 four = sums.fragments[j][i];
    own[4 * i * TILE_N + 8 * j] = side != 0 ? four.y : four.x;
    own[4 * i * TILE_N + 8 * j + 4] = side != 0 ? four.w : four.z;
  }
}
