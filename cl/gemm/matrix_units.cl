// Gemm of halves on AMD's and Intel's matrix units. Follows gemm/fetch.cl, gemm/tiled.cl, which has
// the layout and most parameters, and a vendor's matrix_unit.cl.
//
// That describes one instruction, in which SUBGROUP neighbouring work-items add 16 terms to each of
// UNIT_ROWS by UNIT_COLUMNS sums. Lane i has UNIT_SUMS adjacent sums of row i % UNIT_ROWS, from
// column i / UNIT_ROWS * UNIT_SUMS on.
//
//   load_rows, load_columns   give a lane its part of so many lines of 16 terms. They lie in local
//                             memory, `pitch` elements apart, and start on 16-byte boundaries.
//   MULTIPLY_UNIT             gives the sums with the product of those added
//
// Work split: a subgroup holds EACH_M by EACH_N sums. While a work-group multiplies one slice of
// TILE_K from local memory, it fetches the next into registers.

#define SUBGROUPS_N (TILE_N / EACH_N)
#define ITEMS (TILE_M / EACH_M * SUBGROUPS_N * SUBGROUP)
#define UNITS_M (EACH_M / UNIT_ROWS)
#define UNITS_N (EACH_N / UNIT_COLUMNS)
#define ROWS_TO_SUM ((TILE_M + ITEMS - 1) / ITEMS)
#define PITCH (TILE_K + 8)  // The padding spreads lines over the banks.

// A work-item fetches chunks in pairs: eight terms of a line, or two terms of four lines.
#define PAIRS(tile) (((tile)*TILE_K / 8 + ITEMS - 1) / ITEMS)

// A slice is [tile][PITCH], whichever way the operand lies.
typedef struct {
  ushort a[2][TILE_M * PITCH], b[2][TILE_N * PITCH];
} Shared;

// Where the first chunk of a pair starts in a slice: (i, p). Spare work-items repeat the first
// pairs.
INLINE int2 pair_start(int which, uint tile, bool k_major) {
  const uint pair = ((uint)get_local_id(0) + which * ITEMS) % (tile * TILE_K / 8);
  return k_major ? (int2)(pair / (TILE_K / 8), pair % (TILE_K / 8) * 8)
                 : (int2)(pair % (tile / 4) * 4, pair / (tile / 4) * 2);
}

INLINE int2 step_within_pair(bool k_major) { return (int2)(0, k_major ? 4 : 1); }

INLINE void deposit(__local ushort* slice, int which, uint tile, ushort8 pair, bool k_major) {
  if ((uint)get_local_id(0) + which * ITEMS >= tile * TILE_K / 8) return;
  const int2 at = pair_start(which, tile, k_major);
  __local ushort* first = slice + at.x * PITCH + at.y;
  if (k_major) {
    *(__local ushort8*)first = pair;
  } else {
    store_transposed(first, PITCH, pair);
  }
}

LARGE_KERNEL(ITEMS) gemm(GEMM_PARAMETERS) {
  __local Shared memory __attribute__((aligned(16)));
  __local Shared* shared = &memory;

  const Share share = share_of(sizes, group_number(ITEMS));
  a += a_layout.offset + share.batch * a_layout.batch_step;
  b += b_layout.offset + share.batch * b_layout.batch_step;
  const uint item = get_local_id(0), lane = item % SUBGROUP;
  const int own_top = item / SUBGROUP / SUBGROUPS_N * EACH_M;
  const int own_left = item / SUBGROUP % SUBGROUPS_N * EACH_N;

  UnitSums sums[UNITS_M][UNITS_N];
#pragma unroll
  for (int i = 0; i < UNITS_M * UNITS_N; ++i) sums[i / UNITS_N][i % UNITS_N] = 0;
  real row_sum[ROWS_TO_SUM] = {0};

  for (int p = share.begin, side = 1; p - TILE_K < share.end; p += TILE_K, side ^= 1) {
    ushort8 a_pairs[PAIRS(TILE_M)], b_pairs[PAIRS(TILE_N)];
#pragma unroll
    for (int i = 0; i < PAIRS(TILE_M); ++i) {
      const int2 first = pair_start(i, TILE_M, A_K_MAJOR) + (int2)(share.top, p);
      const int2 second = first + step_within_pair(A_K_MAJOR);
      a_pairs[i] = (ushort8)(FETCH_A(first, share.end), FETCH_A(second, share.end));
    }
#pragma unroll
    for (int i = 0; i < PAIRS(TILE_N); ++i) {
      const int2 first = pair_start(i, TILE_N, B_K_MAJOR) + (int2)(share.left, p);
      const int2 second = first + step_within_pair(B_K_MAJOR);
      b_pairs[i] = (ushort8)(FETCH_B(first, share.end), FETCH_B(second, share.end));
    }

    // The first turn only fetches.
    for (int q = 0; q < (p > share.begin ? TILE_K : 0); q += 16) {
      RowFragment rows[UNITS_M];
#pragma unroll
      for (int i = 0; i < UNITS_M; ++i)
        rows[i] = load_rows(shared->a[side] + (own_top + i * UNIT_ROWS) * PITCH + q, PITCH);
#pragma unroll
      for (int j = 0; j < UNITS_N; ++j) {
        const ColumnFragment columns =
            load_columns(shared->b[side] + (own_left + j * UNIT_COLUMNS) * PITCH + q, PITCH);
#pragma unroll
        for (int i = 0; i < UNITS_M; ++i) sums[i][j] = MULTIPLY_UNIT(columns, rows[i], sums[i][j]);
      }
    }
#ifdef ROW_SUMS
#pragma unroll
    for (int i = 0; i < ROWS_TO_SUM; ++i) {
      if (p == share.begin || share.left > 0 || item + i * ITEMS >= TILE_M) continue;
      const __local ushort4* line =
          (const __local ushort4*)(shared->a[side] + (item + i * ITEMS) * PITCH);
      real4 four = 0;
#pragma unroll 1
      for (int q = 0; q < TILE_K / 4; ++q) four += UNPACK(IN, REAL, 4, line[q]);
      row_sum[i] += (four.s0 + four.s1) + (four.s2 + four.s3);
    }
#endif

#pragma unroll
    for (int i = 0; i < PAIRS(TILE_M); ++i)
      deposit(shared->a[side ^ 1], i, TILE_M, a_pairs[i], A_K_MAJOR);
#pragma unroll
    for (int i = 0; i < PAIRS(TILE_N); ++i)
      deposit(shared->b[side ^ 1], i, TILE_N, b_pairs[i], B_K_MAJOR);
    barrier(CLK_LOCAL_MEM_FENCE);
  }

#ifdef ROW_SUMS
#pragma unroll
  for (int i = 0; i < ROWS_TO_SUM; ++i) {
    const int row = item + i * ITEMS;
    if (share.left == 0 && row < TILE_M) DELIVER_ROW_SUM(share.top + row, row_sum[i]);
  }
#endif
  // Through the slices' memory, so that neighbours store side by side.
  __local real* patch = (__local real*)shared + item / SUBGROUP * UNIT_ROWS * EACH_N;
#pragma unroll
  for (int i = 0; i < UNITS_M; ++i) {
    if (i > 0) barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll
    for (int j = 0; j < UNITS_N; ++j) {
      JOIN(vstore, UNIT_SUMS)
      (sums[i][j], 0,
       patch + lane % UNIT_ROWS * EACH_N + j * UNIT_COLUMNS + lane / UNIT_ROWS * UNIT_SUMS);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll 1
    for (uint at = lane * PIECE; at < UNIT_ROWS * EACH_N; at += SUBGROUP * PIECE) {
      const int row = share.top + own_top + i * UNIT_ROWS + at / EACH_N;
      const int column = share.left + own_left + at % EACH_N;
      const Piece piece = *(__local Piece*)(patch + at);
      DELIVER(row, column, piece);
    }
  }
}
