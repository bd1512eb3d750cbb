// Gemm in OpenCL C 1.2, through local memory. Follows gemm/fetch.cl and gemm/tiled.cl, which has
// the layout and most parameters.
//
// Work split: while a work-group multiplies one slice of TILE_K from local memory, it fetches the
// next into registers, in chunks of four adjacent elements. A work-item holds EACH_M by EACH_N
// sums, as blocks of four rows by one vector that are spread evenly over the tile, so that
// neighbours read adjacent vectors.
//
// Parameters: VECTOR_WIDTH is 4, 8 or 16, and divides EACH_N. EACH_M is a multiple of 4, and TILE_K
// of 8. ITEMS_M is at most twice TILE_K.

#define ITEMS_M (TILE_M / EACH_M)
#define ITEMS_N (TILE_N / EACH_N)
#define ITEMS (ITEMS_M * ITEMS_N)
#define ROWS_TO_SUM ((TILE_M + ITEMS - 1) / ITEMS)
#define VECTORS (EACH_N / VECTOR_WIDTH)
#define QUARTETS (VECTOR_WIDTH / 4)
#define A_CHUNKS (TILE_M * TILE_K / 4 / ITEMS)
#define B_CHUNKS (TILE_N * TILE_K / 4 / ITEMS)
#if A_CHUNKS * 4 * ITEMS != TILE_M * TILE_K || B_CHUNKS * 4 * ITEMS != TILE_N * TILE_K
#error "the work-items must share a slice evenly"
#endif

// Of a slice in local memory, in fours. The padding spreads a transposing store over the banks.
#define A_PITCH (TILE_M / 4 + 1)
#define B_PITCH (TILE_N / 4 + QUARTETS)

typedef JOIN(REAL, VECTOR_WIDTH) vector;

// Where the work-item's chunk number `which` of a slice starts: (i, p). Pairs of neighbours take
// eight elements of k, which is a whole sector of memory for f32.
INLINE int2 chunk_start(int which, int tile, bool k_major) {
  const uint chunk = (uint)get_local_id(0) + which * ITEMS;
  return k_major ? (int2)(chunk / 2 % tile, chunk / (2 * tile) * 8 + chunk % 2 * 4)
                 : (int2)(chunk % (tile / 4) * 4, chunk / (tile / 4));
}

// A slice is [TILE_K][tile], whichever way the operand lies.
INLINE void deposit(__local real4* slice, int pitch, int2 at, bits4 chunk, bool k_major) {
  const real4 values = UNPACK(IN, REAL, 4, chunk);
  if (k_major) {
    __local real* first = (__local real*)(slice + at.y * pitch) + at.x;
    first[0] = values.s0;
    first[4 * pitch] = values.s1;
    first[8 * pitch] = values.s2;
    first[12 * pitch] = values.s3;
  } else {
    slice[at.y * pitch + at.x / 4] = values;
  }
}

// What a work-item multiplies for one value of k.
typedef struct {
  real4 rows[EACH_M / 4];
  vector columns[VECTORS];
} Factors;

INLINE void load_factors(Factors* factors, const __local real4* a_slice,
                         const __local vector* b_slice, int q) {
#pragma unroll
  for (int j = 0; j < VECTORS; ++j)
    factors->columns[j] = b_slice[q * B_PITCH / QUARTETS + j * ITEMS_N];
#pragma unroll
  for (int i = 0; i < EACH_M / 4; ++i) factors->rows[i] = a_slice[q * A_PITCH + i * ITEMS_M];
}

// Rows go back and forth, so that each multiply-add shares a factor with the one before. That
// spares a GPU's banks of registers.
INLINE void add_products(vector sums[EACH_M][VECTORS], const Factors* factors) {
#pragma unroll
  for (int i = 0; i < EACH_M; ++i) {
    const real row = ((const real*)factors->rows)[i];
#if VECTOR_WIDTH == 4
#pragma unroll
    for (int step = 0; step < EACH_N; ++step) {
      const int j = i % 2 != 0 ? EACH_N - 1 - step : step;
      ((real*)sums[i])[j] = fma(row, ((const real*)factors->columns)[j], ((real*)sums[i])[j]);
    }
#else  // For a CPU's vector instructions.
#pragma unroll
    for (int j = 0; j < VECTORS; ++j)
      sums[i][j] = fma((vector)row, factors->columns[j], sums[i][j]);
#endif
  }
}

INLINE void add_row_sums(real row_sum[ROWS_TO_SUM], const __local real4* a_slice, int left) {
#ifdef ROW_SUMS
#pragma unroll
  for (int i = 0; i < ROWS_TO_SUM; ++i) {
    const uint row = (uint)get_local_id(0) + i * ITEMS;
    if (left > 0 || row >= TILE_M) break;
    real slice_sum = 0;
#pragma unroll
    for (int q = 0; q < TILE_K; ++q)
      slice_sum += ((const __local real*)a_slice)[row + q * 4 * A_PITCH];
    row_sum[i] += slice_sum;
  }
#endif
}

// AMD's compiler would move the products past that branch, and spill all their factors.
#ifdef __AMDGCN__
#define SUMS_ROWS_FIRST true
#else
#define SUMS_ROWS_FIRST false
#endif

LARGE_KERNEL(ITEMS) gemm(GEMM_PARAMETERS) {
  __local real4 a_slices[2][TILE_K * A_PITCH];
  __local vector b_slices[2][TILE_K * B_PITCH / QUARTETS];

  const Share share = share_of(sizes, group_number(ITEMS));
  const int top = share.top, left = share.left, begin = share.begin, end = share.end;
  a += a_layout.offset + share.batch * a_layout.batch_step;
  b += b_layout.offset + share.batch * b_layout.batch_step;

  // Neighbours form blocks eight wide, which read fewer distinct vectors than a long row would.
  const uint item = get_local_id(0), wide = min(ITEMS_N, 8);
  const uint item_m = item / wide % ITEMS_M;
  const uint item_n = item / (wide * ITEMS_M) * wide + item % wide;

  vector sums[EACH_M][VECTORS];
#pragma unroll
  for (int i = 0; i < EACH_M * VECTORS; ++i) sums[i % EACH_M][i / EACH_M] = 0;
  real row_sum[ROWS_TO_SUM] = {0};

  // Products lag one value of k behind the loads, so there is work just after a barrier too.
  Factors factors[2] = {0};

  // The first turn only fetches.
  int side = 1;
  for (int p = begin; p - TILE_K < end; p += TILE_K, side ^= 1) {
    bits4 a_chunks[A_CHUNKS], b_chunks[B_CHUNKS];
#pragma unroll
    for (int i = 0; i < A_CHUNKS; ++i) {
      const int2 at = chunk_start(i, TILE_M, A_K_MAJOR) + (int2)(top, p);
      a_chunks[i] = FETCH_A(at, end);
    }
#pragma unroll
    for (int i = 0; i < B_CHUNKS; ++i) {
      const int2 at = chunk_start(i, TILE_N, B_K_MAJOR) + (int2)(left, p);
      b_chunks[i] = FETCH_B(at, end);
    }

    if (p > begin) {
      if (SUMS_ROWS_FIRST) add_row_sums(row_sum, a_slices[side], left);
      const __local real4* a_slice = a_slices[side] + item_m;
      const __local vector* b_slice = b_slices[side] + item_n;
#pragma unroll
      for (int q = 0; q < TILE_K; ++q) {
        load_factors(factors + q % 2, a_slice, b_slice, q);
        add_products(sums, factors + (q + 1) % 2);
      }
      if (!SUMS_ROWS_FIRST) add_row_sums(row_sum, a_slices[side], left);
    }

#pragma unroll
    for (int i = 0; i < A_CHUNKS; ++i) {
      deposit(a_slices[side ^ 1], A_PITCH, chunk_start(i, TILE_M, A_K_MAJOR), a_chunks[i],
              A_K_MAJOR);
    }
#pragma unroll
    for (int i = 0; i < B_CHUNKS; ++i) {
      deposit((__local real4*)b_slices[side ^ 1], B_PITCH, chunk_start(i, TILE_N, B_K_MAJOR),
              b_chunks[i], B_K_MAJOR);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  add_products(sums, factors + 1);

#ifdef ROW_SUMS
#pragma unroll
  for (int i = 0; i < ROWS_TO_SUM; ++i) {
    const int row = item + i * ITEMS;
    if (left == 0 && row < TILE_M) DELIVER_ROW_SUM(top + row, row_sum[i]);
  }
#endif
#pragma unroll
  for (int i = 0; i < EACH_M; ++i) {
#if PIECE == 4
#pragma unroll
    for (int j = 0; j < EACH_N / 4; ++j) {
      const int row = top + (i / 4 * ITEMS_M + item_m) * 4 + i % 4;
      const int column = left + (j / QUARTETS * ITEMS_N + item_n) * VECTOR_WIDTH + j % QUARTETS * 4;
      const real4 four = ((real4*)&sums[i][j / QUARTETS])[j % QUARTETS];
      DELIVER(row, column, four);
    }
#else
    // One row of each work-item goes through local memory, so that neighbours store side by side.
    __local vector* lines = (__local vector*)b_slices;
#pragma unroll
    for (int j = 0; j < VECTORS; ++j) {
      lines[item_m * B_PITCH / QUARTETS + j * ITEMS_N + item_n] = sums[i][j];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll 4
    for (int j = 0; j < EACH_N; ++j) {
      const uint line = (item + j * ITEMS) / TILE_N, along = (item + j * ITEMS) % TILE_N;
      const int row = top + (i / 4 * ITEMS_M + line) * 4 + i % 4, column = left + along;
      const real one = ((__local real*)lines)[line * 4 * B_PITCH + along];
      DELIVER(row, column, one);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
  }
}
