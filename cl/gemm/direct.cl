// Gemm in OpenCL C 1.2 without local memory, for devices whose caches do as well: CPUs, and many
// small GPUs. Follows gemm/tiled.cl, which has the layout and most parameters.
//
// Work split: a work-item computes blocks of EACH_M by EACH_N, alone, so a work-group may have any
// size. Vectors run the way that B lies: along n, or else along k, as dot products.
//
// Parameters: VECTOR_WIDTH is 4, 8 or 16, and divides EACH_N. EACH_M is even.

#define BLOCKS_M (TILE_M / EACH_M)
#define BLOCKS_N (TILE_N / EACH_N)
#define VECTORS (EACH_N / VECTOR_WIDTH)

// Dot products take a vector for each sum, so they go four columns and these many rows at a time.
#define DOT_ROWS 2

typedef JOIN(REAL, VECTOR_WIDTH) vector;

DEFINE_F16(8)
DEFINE_F16(16)

// Where element (i, p) of an operand is. Past `size` it repeats the last, which feeds no stored
// sum.
INLINE const __global bits* element_of(const __global bits* matrix, size_t pitch, bool k_major,
                                       int i, int size, int p) {
  const size_t line = min(i, size - 1);
  return matrix + (k_major ? line * pitch + p : p * pitch + line);
}

// `count` elements, `step` apart, and then zeros.
INLINE vector load_vector(const __global bits* first, size_t step, int count) {
  if (step == 1 && count >= VECTOR_WIDTH) {
    return UNPACK(IN, REAL, VECTOR_WIDTH, JOIN(vload, VECTOR_WIDTH)(0, first));
  }
  bits gathered[VECTOR_WIDTH];
#pragma unroll
  for (int e = 0; e < VECTOR_WIDTH; ++e) gathered[e] = e < count ? first[e * step] : 0;
  return UNPACK(IN, REAL, VECTOR_WIDTH, JOIN(vload, VECTOR_WIDTH)(0, gathered));
}

// What one work-item multiplies: its block starts at (top, left).
typedef struct {
  const __global bits *a, *b;
  size_t a_pitch, b_pitch;
  int m, n, top, left, begin, end;
#if HAS_IM2COL
  Im2col im2col;
#endif
} Task;

#if HAS_IM2COL
// A vector of the im2col operand's terms, from element (i, p) on.
INLINE vector load_im2col(Task task, int i, int p) {
  bits gathered[VECTOR_WIDTH];
#pragma unroll
  for (int e = 0; e < VECTOR_WIDTH; e += IM2COL_RUN) {
    const int at = A_IS_IM2COL ? find_element(task.im2col, task.top + i, task.m, p + e, task.end)
                               : find_element(task.im2col, p, task.end, task.left + i + e, task.n);
#if A_IS_IM2COL
#define RUN_OF(name) JOIN(name, A_RUN)
#else
#define RUN_OF(name) JOIN(name, B_RUN)
#endif
    RUN_OF(JOIN(bits_, IN)) run = 0;
    if (at >= 0) run = RUN_OF(vload)(0, (A_IS_IM2COL ? task.a : task.b) + at);
    RUN_OF(vstore)(run, 0, gathered + e);
  }
  return UNPACK(IN, REAL, VECTOR_WIDTH, JOIN(vload, VECTOR_WIDTH)(0, gathered));
}
#endif

#define A_AT(i, p) element_of(task.a, task.a_pitch, A_K_MAJOR, task.top + (i), task.m, p)
#define B_AT(j, p) element_of(task.b, task.b_pitch, B_K_MAJOR, task.left + (j), task.n, p)

#if B_K_MAJOR || A_IS_IM2COL

INLINE void add_products(Task task, int row, int column, int p, int count,
                         vector sums[DOT_ROWS][4]) {
  vector rows[DOT_ROWS];
#pragma unroll
  for (int i = 0; i < DOT_ROWS; ++i) {
#if A_IS_IM2COL
    rows[i] = load_im2col(task, row + i, p);
#else
    rows[i] = load_vector(A_AT(row + i, p), A_K_MAJOR ? 1 : task.a_pitch, count);
#endif
  }
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    const vector other = load_vector(B_AT(column + j, p), B_K_MAJOR ? 1 : task.b_pitch, count);
#pragma unroll
    for (int i = 0; i < DOT_ROWS; ++i) sums[i][j] = fma(rows[i], other, sums[i][j]);
  }
}

INLINE real total_of(vector sums) {
#if VECTOR_WIDTH == 16
  const real4 four = sums.lo.lo + sums.lo.hi + (sums.hi.lo + sums.hi.hi);
#elif VECTOR_WIDTH == 8
  const real4 four = sums.lo + sums.hi;
#else
  const real4 four = sums;
#endif
  return four.x + four.z + (four.y + four.w);
}

INLINE void multiply_block(Task task, real block[EACH_M][EACH_N]) {
#pragma unroll 1
  for (int piece = 0; piece < EACH_M / DOT_ROWS * (EACH_N / 4); ++piece) {
    const int row = piece % (EACH_M / DOT_ROWS) * DOT_ROWS,
              column = piece / (EACH_M / DOT_ROWS) * 4;
    if (task.top + row >= task.m || task.left + column >= task.n) continue;
    vector sums[DOT_ROWS][4];
#pragma unroll
    for (int i = 0; i < DOT_ROWS * 4; ++i) sums[i / 4][i % 4] = 0;
    int p = task.begin;
    for (; p <= task.end - VECTOR_WIDTH; p += VECTOR_WIDTH) {
      add_products(task, row, column, p, VECTOR_WIDTH, sums);
    }
    if (p < task.end) add_products(task, row, column, p, task.end - p, sums);
#pragma unroll
    for (int i = 0; i < DOT_ROWS * 4; ++i) {
      block[row + i / 4][column + i % 4] = total_of(sums[i / 4][i % 4]);
    }
  }
}

#else

INLINE void multiply_columns(Task task, int count, real block[EACH_M][EACH_N]) {
  vector sums[EACH_M][VECTORS];
#pragma unroll
  for (int i = 0; i < EACH_M * VECTORS; ++i) sums[i / VECTORS][i % VECTORS] = 0;
  for (int p = task.begin; p < task.end; ++p) {
    vector columns[VECTORS];
#pragma unroll
    for (int j = 0; j < VECTORS; ++j) {
#if B_IS_IM2COL
      columns[j] = load_im2col(task, j * VECTOR_WIDTH, p);
#else
      columns[j] = load_vector(B_AT(0, p) + j * VECTOR_WIDTH, 1, count - j * VECTOR_WIDTH);
#endif
    }
#pragma unroll
    for (int i = 0; i < EACH_M; ++i) {
      const real factor = UNPACK(IN, REAL, , *A_AT(i, p));
#pragma unroll
      for (int j = 0; j < VECTORS; ++j) sums[i][j] = fma((vector)factor, columns[j], sums[i][j]);
    }
  }
#pragma unroll
  for (int i = 0; i < EACH_M * VECTORS; ++i) {
    JOIN(vstore, VECTOR_WIDTH)(sums[i / VECTORS][i % VECTORS], i % VECTORS, block[i / VECTORS]);
  }
}

// Twice, so that the loop over a whole block has no test in it.
INLINE void multiply_block(Task task, real block[EACH_M][EACH_N]) {
  if (task.left + EACH_N <= task.n) {
    multiply_columns(task, EACH_N, block);
  } else {
    multiply_columns(task, task.n - task.left, block);
  }
}

#endif

__kernel void gemm(GEMM_PARAMETERS) {
  const Share share = share_of(sizes, group_number(get_local_size(0)));
  for (uint number = get_local_id(0); number < BLOCKS_M * BLOCKS_N; number += get_local_size(0)) {
    Task task = {a + a_layout.offset + share.batch * a_layout.batch_step,
                 b + b_layout.offset + share.batch * b_layout.batch_step,
                 a_layout.pitch,
                 b_layout.pitch,
                 sizes.m,
                 sizes.n,
                 share.top + number / BLOCKS_N * EACH_M,
                 share.left + number % BLOCKS_N * EACH_N,
                 share.begin,
                 share.end};
#if HAS_IM2COL
    task.im2col = im2col;
#endif
    if (task.top >= sizes.m || task.left >= sizes.n) continue;
    real block[EACH_M][EACH_N] __attribute__((aligned(sizeof(real4))));
    multiply_block(task, block);
#pragma unroll 1
    for (int i = 0; i < EACH_M * EACH_N; i += PIECE) {
      const int row = task.top + i / EACH_N, column = task.left + i % EACH_N;
      const Piece piece = *(Piece*)&block[i / EACH_N][i % EACH_N];
      DELIVER(row, column, piece);
    }
#ifdef ROW_SUMS
    if (task.left > 0) continue;
    real totals[EACH_M] = {0};
    for (int p = task.begin; p < task.end; ++p) {
#pragma unroll
      for (int i = 0; i < EACH_M; ++i) totals[i] += UNPACK(IN, REAL, , *A_AT(i, p));
    }
#pragma unroll
    for (int i = 0; i < EACH_M; ++i) DELIVER_ROW_SUM(task.top + i, totals[i]);
#endif
  }
}
