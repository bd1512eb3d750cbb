// What all of our Gemm kernels share. Each has a formula as its epilogue, whose domain is [batches,
// m, n], where several axes may stand for m. Launched by src/opencl/gemm/tiled.cc; follows
// programs/formula.cl.
//
// Layout: element (i, p) of an operand, where i runs over m or n and p over k, is at
// offset + batch * batch_step + i * pitch + p if it is K_MAJOR, and otherwise p * pitch + i.
// Partial sums are [parts, batches, m, n], then [parts, m] for row sums.
//
// Work split: a work-group computes one TILE_M by TILE_N tile of C over one part of k, TILE_K at a
// time. With several parts, `add_parts` follows and adds them in order.
//
// Parameters: IN, the operands' storage type. A_K_MAJOR and B_K_MAJOR. A_RUN and B_RUN, the
// elements that one aligned load can take from the start of any row; in gemm/portable.cl, up to its
// end. SPLITS, if there are several parts. ROW_SUMS, their storage type, if they are wanted.
// A_IS_IM2COL or B_IS_IM2COL, if that operand is an implicit im2col; then this follows
// gemm/im2col.cl. ROUNDS_EARLY, if the kernel is to round alpha * sums + BIAS to IN before it runs
// the formula on them. BIAS, if there is one, is a value of the formula that all rows share. The
// inputs that they do not share are then preloaded. NODES counts its values.

// Tiles are numbered down bands, so that those in flight share their operands in the cache.
#ifndef BAND_TILES
#define BAND_TILES 8
#endif

typedef JOIN(REAL, 4) real4;
typedef JOIN(bits_, IN) bits;

typedef struct {
  long offset;
  long batch_step;
  long pitch;
} Operand;

typedef struct {
  int m, n, k;
  int part_length;  // A multiple of TILE_K.
  int parts;
  int batches;
} Sizes;

typedef struct {
  int batch, part;
  int top, left;   // The tile's first row and column.
  int begin, end;  // Of k.
} Share;

INLINE uint share_count(Sizes sizes) {
  return (sizes.m + TILE_M - 1) / TILE_M * ((sizes.n + TILE_N - 1) / TILE_N) * sizes.batches *
         sizes.parts;
}

INLINE Share share_of(Sizes sizes, uint number) {
  const uint down = (sizes.m + TILE_M - 1) / TILE_M, across = (sizes.n + TILE_N - 1) / TILE_N;
  // With a short k, divisions are much of a tile's time, so the common cases do without.
  Share share = {0};
  uint tile = number;
  if (number >= down * across) {
    const uint layer = number / (down * across);
    tile -= layer * down * across;
    share.batch = layer % sizes.batches;
    share.part = layer / sizes.batches;
  }
  const uint band = (across == 1 ? tile / BAND_TILES : tile / (BAND_TILES * across)) * BAND_TILES;
  const uint in_band = tile - band * across, height = min((uint)BAND_TILES, down - band);
  const uint column = height == BAND_TILES ? in_band / BAND_TILES : in_band / height;
  share.top = (band + in_band - column * height) * TILE_M;
  share.left = column * TILE_N;
  share.begin = share.part * sizes.part_length;
  share.end = share.begin + min(sizes.part_length, sizes.k - share.begin);
  return share;
}

INLINE void locate_in_c(const Arguments arguments, int batch, int row, int column,
                        index_t at[OPERANDS]) {
#pragma unroll
  for (int j = 0; j < OPERANDS; ++j) {
    at[j] = (index_t)arguments.offset[j] + batch * (index_t)arguments.stride[j].along[0] +
            column * (index_t)arguments.stride[j].along[RANK - 1];
  }
  locate(&arguments, 1, RANK - 1, row, at);
}

// Runs the epilogue on the WIDTH sums from (batch, row, column) on.
INLINE void finish(BUFFERS const Arguments arguments, int batch, int row, int column,
                   JOIN(REAL, VEC) accumulator) {
  index_t at[OPERANDS];
  locate_in_c(arguments, batch, row, column, at);
  COMPUTE
  STORE_OUTPUTS
}

// Where a vector of partial sums is. Their rows are padded to whole vectors.
INLINE size_t partial_at(Sizes sizes, int part, int batch, int row, int column) {
  return (((size_t)part * sizes.batches + batch) * sizes.m + row) * ((sizes.n + 3) / 4) +
         column / 4;
}

#define PARTIAL_ROW_SUM(part, row) \
  ((__global real*)(partials + partial_at(sizes, sizes.parts, 0, 0, 0)))[(part)*sizes.m + (row)]

#define STORE_ROW_SUM(row, sum) \
  STORE(ROW_SUMS, REAL, , row_sums, row_sums_layout.offset + (row)*row_sums_layout.pitch, sum)

// A buffer argument costs time at every launch, so those that are not used are left out.
#if SPLITS
#define PARTIALS_PARAMETER , __global real4* partials
#define PARTIALS_NAME , partials
#else
#define PARTIALS_PARAMETER
#define PARTIALS_NAME
#endif
#ifdef ROW_SUMS
#define ROW_SUMS_PARAMETERS , __global void *row_sums, Operand row_sums_layout
#define ROW_SUMS_NAMES , row_sums, row_sums_layout
#else
#define ROW_SUMS_PARAMETERS
#define ROW_SUMS_NAMES
#endif
#define EPILOGUE_PARAMETERS \
  BUFFERS const Arguments arguments, Sizes sizes, real alpha PARTIALS_PARAMETER ROW_SUMS_PARAMETERS
#define EPILOGUE_NAMES BUFFER_NAMES arguments, sizes, alpha PARTIALS_NAME ROW_SUMS_NAMES
#define HAS_IM2COL (A_IS_IM2COL || B_IS_IM2COL)
#if HAS_IM2COL
#define IM2COL_PARAMETER , Im2col im2col
#define IM2COL_RUN (A_IS_IM2COL ? A_RUN : B_RUN)

// As find_element, for element (i, p) of the im2col operand. k is cut off at `end`.
INLINE int find_im2col(Im2col im2col, Sizes sizes, int i, int p, int end) {
  return A_IS_IM2COL ? find_element(im2col, i, sizes.m, p, end)
                     : find_element(im2col, p, end, i, sizes.n);
}
#else
#define IM2COL_PARAMETER
#endif

#define GEMM_PARAMETERS                                                                  \
  EPILOGUE_PARAMETERS, const __global bits *a, Operand a_layout, const __global bits *b, \
      Operand b_layout IM2COL_PARAMETER

// A kernel hands over its sums in pieces of this many adjacent ones.
#if SPLITS || WIDTH == 4
#define PIECE 4
typedef real4 Piece;
#else
#define PIECE 1
typedef real Piece;
#endif

// For a kernel with those parameters and a `share`. What lies outside C is ignored.
#if SPLITS
#define DELIVER(row, column, piece)      \
  if (row < sizes.m && column < sizes.n) \
  partials[partial_at(sizes, share.part, share.batch, row, column)] = piece
#define DELIVER_ROW_SUM(row, sum) \
  if (row < sizes.m) PARTIAL_ROW_SUM(share.part, row) = sum
#else
#define DELIVER(row, column, piece)      \
  if (row < sizes.m && column < sizes.n) \
  finish(BUFFER_NAMES arguments, share.batch, row, column, piece* alpha)
#define DELIVER_ROW_SUM(row, sum) \
  if (row < sizes.m) STORE_ROW_SUM(row, sum)
#endif

#if SPLITS
// One work-item for each WIDTH elements of C.
__kernel void add_parts(EPILOGUE_PARAMETERS) {
  const uint vectors = sizes.n / WIDTH, line = (uint)get_global_id(0) / vectors;
  const int column = (uint)get_global_id(0) % vectors * WIDTH;
  const int row = line % sizes.m, batch = line / sizes.m;
  if (batch >= sizes.batches) return;
  JOIN(REAL, VEC) total = 0;
#pragma unroll 16
  for (int part = 0; part < sizes.parts; ++part) {
    const __global real4* four = partials + partial_at(sizes, part, batch, row, column);
    total += ((const __global JOIN(REAL, VEC)*)four)[column % 4];
  }
  finish(BUFFER_NAMES arguments, batch, row, column, total * alpha);
#ifdef ROW_SUMS
  if (column > 0) return;
  real row_sum = 0;
#pragma unroll 16
  for (int part = 0; part < sizes.parts; ++part) row_sum += PARTIAL_ROW_SUM(part, row);
  STORE_ROW_SUM(row, row_sum);
#endif
}
#endif
