// Gemm for an A of few rows, which takes as long as it takes to read B: decoding, above all.
// Follows gemm/tiled.cl, which has the layout and most parameters, and a file that multiplies. A is
// K-major. All rows start on 16-byte boundaries, k is a multiple of 8, and n one of 4.
//
// Work split: so that no second launch is needed, a work-group takes all of k for a narrow tile.
// Its LANES teams share k out, and their sums are added in order through local memory.
//
// The file before this one has `multiply`, which gives a work-item its Sums, and `put_sums`, which
// lays those of ROUND_ROWS rows out as [LANES][ROUND_ROWS][TILE_N].
//
// Parameters: MEMBERS, up to three Gemms, whose tiles follow each other.

#define ROUND_FOURS (ROUND_ROWS * TILE_N / 4)
// Where there are many lanes, so many work-items first add some of them each.
#define HELPERS (LANES <= 16 ? LANES : 8)

INLINE void compute_tile(GEMM_PARAMETERS, uint number, __local real4* shared) {
  const Share share = share_of(sizes, number);
  const Sums sums = multiply(
      sizes, share, a + a_layout.offset + share.batch * a_layout.batch_step, a_layout.pitch,
      b + b_layout.offset + share.batch * b_layout.batch_step, b_layout.pitch);
  const uint item = get_local_id(0);
#pragma unroll
  for (int first = 0; first < TILE_M; first += ROUND_ROWS) {
    if (first > 0) barrier(CLK_LOCAL_MEM_FENCE);
    put_sums(sums, first, shared);
    barrier(CLK_LOCAL_MEM_FENCE);
#if LANES > HELPERS
    for (uint i = item; i < HELPERS * ROUND_FOURS; i += ITEMS) {
      real4 total = shared[i];
#pragma unroll
      for (uint lane = HELPERS; lane < LANES; lane += HELPERS)
        total += shared[lane * ROUND_FOURS + i];
      shared[i] = total;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    for (uint i = item * PIECE; i < ROUND_ROWS * TILE_N; i += ITEMS * PIECE) {
      const int row = share.top + first + i / TILE_N, column = share.left + i % TILE_N;
      Piece piece = 0;
#pragma unroll
      for (uint lane = 0; lane < HELPERS; ++lane)
        piece += ((__local Piece*)(shared + lane * ROUND_FOURS))[i / PIECE];
      DELIVER(row, column, piece);
    }
  }
}

#define AND_MEMBER(i)                                                            \
  , BUFFERS_OF(i) const Arguments arguments##i, Sizes sizes##i, real alpha##i,   \
      const __global bits *a##i, Operand a_layout##i, const __global bits *b##i, \
      Operand b_layout##i
#define COMPUTE_MEMBER(i)                                                                    \
  compute_tile(BUFFER_NAMES_OF(i) arguments##i, sizes##i, alpha##i, a##i, a_layout##i, b##i, \
               b_layout##i, number, shared)

LARGE_KERNEL(ITEMS)
gemm(GEMM_PARAMETERS
#if MEMBERS > 1
         AND_MEMBER(1)
#endif
#if MEMBERS > 2
             AND_MEMBER(2)
#endif
) {
  __local real4 shared[LANES * ROUND_FOURS];
  uint number = group_number(ITEMS);
  if (MEMBERS == 1 || number < share_count(sizes)) {
    compute_tile(EPILOGUE_NAMES, a, a_layout, b, b_layout, number, shared);
    return;
  }
  number -= share_count(sizes);
#if MEMBERS > 2
  if (number >= share_count(sizes1)) {
    number -= share_count(sizes1);
    COMPUTE_MEMBER(2);
    return;
  }
#endif
#if MEMBERS > 1
  COMPUTE_MEMBER(1);
#endif
}
