// How gemm/few_rows.cl multiplies in OpenCL C 1.2. Follows gemm/tiled.cl.
//
// Work split: a work-item takes four columns, and runs of 16 bytes along k. Neighbours take
// adjacent memory, whichever way B lies.
//
// Parameters: ITEMS. RUN, the elements of a run. AHEAD, how many runs of each column are loaded
// before the first is used. TILE_M is a power of two.

#define QUADS (TILE_N / 4)
#define LANES (ITEMS / QUADS)
#define ROUND_ROWS (TILE_M < 4 ? TILE_M : 4)

typedef JOIN(JOIN(bits_, IN), RUN) Run;
typedef JOIN(JOIN(bits_, IN), 4) Four;

typedef struct {
  real4 rows[TILE_M];
} Sums;

INLINE uint own_lane(void) {
  return B_K_MAJOR ? (uint)get_local_id(0) % LANES : (uint)get_local_id(0) / QUADS;
}
INLINE uint own_quad(void) {
  return B_K_MAJOR ? (uint)get_local_id(0) / LANES : (uint)get_local_id(0) % QUADS;
}

#define PART(run, i) (((const bits*)&(run))[i])

INLINE Sums multiply(Sizes sizes, Share share, const __global bits* a, size_t a_pitch,
                     const __global bits* b, size_t b_pitch) {
  Sums sums;
#pragma unroll
  for (int i = 0; i < TILE_M; ++i) sums.rows[i] = 0;
  const size_t column = min(share.left + 4 * (int)own_quad(), sizes.n - 4);
  for (uint first = own_lane() * RUN; first < sizes.k; first += AHEAD * LANES * RUN) {
    Run columns[AHEAD][4];
    Four lines[AHEAD][RUN];
#pragma unroll
    for (int turn = 0; turn < AHEAD; ++turn) {
      // Past the end the first is loaded again, so that no branch keeps one load waiting for
      // another.
      const uint wanted = first + turn * LANES * RUN, p = wanted < sizes.k ? wanted : first;
#pragma unroll
      for (int j = 0; j < (B_K_MAJOR ? 4 : RUN); ++j) {
#if B_K_MAJOR
        columns[turn][j] = *(const __global Run*)(b + (column + j) * b_pitch + p);
#else
        lines[turn][j] = *(const __global Four*)(b + (p + j) * b_pitch + column);
#endif
      }
    }
#pragma unroll
    for (int turn = 0; turn < AHEAD; ++turn) {
      const uint wanted = first + turn * LANES * RUN, p = wanted < sizes.k ? wanted : first;
      real4 factors[RUN];
#pragma unroll
      for (int e = 0; e < RUN; ++e) {
#if B_K_MAJOR
        const Run* own = columns[turn];
        lines[turn][e] = (Four)(PART(own[0], e), PART(own[1], e), PART(own[2], e), PART(own[3], e));
#endif
        factors[e] = UNPACK(IN, REAL, 4, lines[turn][e]);
      }
#pragma unroll
      for (int i = 0; i < TILE_M; ++i) {
        const Run run = *(const __global Run*)(a + min(share.top + i, sizes.m - 1) * a_pitch + p);
        real4 more = sums.rows[i];
#pragma unroll
        for (int e = 0; e < RUN; ++e)
          more = fma((real4)UNPACK(IN, REAL, , PART(run, e)), factors[e], more);
        if (wanted < sizes.k) sums.rows[i] = more;
      }
    }
  }
  return sums;
}

INLINE void put_sums(Sums sums, int first, __local real4* shared) {
#pragma unroll
  for (int i = 0; i < ROUND_ROWS; ++i)
    shared[(own_lane() * ROUND_ROWS + i) * QUADS + own_quad()] = sums.rows[first + i];
}
