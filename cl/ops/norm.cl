// Layer norm and RMS norm, with an epilogue whose domain is [rows, length]. Launched by
// src/opencl/ops/norm.cc; follows programs/formula.cl and programs/lanes.cl. A row is read again
// for each sum, from the cache.
//
// Layout: element (r, c) of a matrix is at offset + r * pitch + c. Means and rstds are [rows], and
// partial sums [parts, 2, length].
//
// Work split: lane i of a row sums fours i, i + lanes, ..., whatever WIDTH is, so that no formula
// changes the order.
//
// Parameters: X, A, B, DY and WEIGHT, the storage types of those that there are. CENTRES.

typedef JOIN(REAL, 4) real4;
typedef JOIN(REAL, VEC) Vector;

typedef struct {
  long offset;
  long pitch;
} Matrix;

#define START(layout) ((layout).offset + row * (layout).pitch)

// For the four from column c on. Past the end they repeat the last, which INSIDE makes zeros.
#if WIDTH == 4
#define LOAD_FOUR(S, buffer, start) LOAD(S, REAL, 4, buffer, (start) + c)
#define INSIDE(four) (four)
#else
#define LOAD_ONE(S, buffer, start, i) LOAD(S, REAL, , buffer, (start) + min(c + i, length - 1))
#define LOAD_FOUR(S, buffer, start)                                     \
  (real4)(LOAD_ONE(S, buffer, start, 0), LOAD_ONE(S, buffer, start, 1), \
          LOAD_ONE(S, buffer, start, 2), LOAD_ONE(S, buffer, start, 3))
#define INSIDE(four) first_of(four, length - c)

INLINE real4 first_of(real4 four, uint count) {
  return (real4)(four.s0, count > 1 ? four.s1 : 0, count > 2 ? four.s2 : 0,
                 count > 3 ? four.s3 : 0);
}
#endif

// Runs the statements with `accumulator` set to each vector of WIDTH in a four, at `column`.
#define FOR_EACH_VECTOR(four, statements)                             \
  {                                                                   \
    const real4 all = four;                                           \
    _Pragma("unroll") for (uint done = 0; done < 4; done += WIDTH) {  \
      const uint column = c + done;                                   \
      const Vector accumulator = ((const Vector*)&all)[done / WIDTH]; \
      if (WIDTH == 4 || column < length) {                            \
        statements                                                    \
      }                                                               \
    }                                                                 \
  }

INLINE void locate_in_matrix(const Arguments arguments, index_t row, index_t column,
                             index_t at[OPERANDS]) {
#pragma unroll
  for (int j = 0; j < OPERANDS; ++j) {
    at[j] = (index_t)arguments.offset[j] + row * (index_t)arguments.stride[j].along[0] +
            column * (index_t)arguments.stride[j].along[1];
  }
}

INLINE void finish(BUFFERS const Arguments arguments, index_t row, index_t column,
                   Vector accumulator) {
  index_t at[OPERANDS];
  locate_in_matrix(arguments, row, column, at);
  COMPUTE
  STORE_OUTPUTS
}

#define FINISH(four) \
  FOR_EACH_VECTOR(four, finish(BUFFER_NAMES arguments, row, column, accumulator);)
#define X_FOUR LOAD_FOUR(X, x, START(x_layout))

// Spare work-items only attend the barriers.
#define ALONG_ROW(c)                                                                   \
  _Pragma("unroll 4") for (uint c = lane_of(lanes) * 4; c < (row < rows ? length : 0); \
                           c += lanes * 4)

#define NORM_PARAMETERS                                                                       \
  BUFFERS const Arguments arguments, __global void *x, Matrix x_layout, __global real *means, \
      long means_offset, __global real *rstds, long rstds_offset, long rows, uint length,     \
      uint lanes

#ifndef DY

#define FIRST_OF_ROW(S, buffer, layout) \
  LOAD(S, REAL, , buffer, (layout).offset + min(row, rows - 1) * (layout).pitch)

__kernel void norm(NORM_PARAMETERS, __global void* a, Matrix a_layout, __global void* b,
                   Matrix b_layout, real epsilon) {
  __local real shared[MAX_GROUP_SIZE];
  const long row = row_of(lanes);
  // Measured from the first element, a large mean is never rounded, and equal ones give 0.
#if !CENTRES
  const real origin = 0;
#elif defined(A)  // Another lane stores it.
  const real first_sum = FIRST_OF_ROW(A, a, a_layout) + FIRST_OF_ROW(B, b, b_layout);
  const real origin = UNPACK(X, REAL, , PACK(X, REAL, , first_sum));
#else
  const real origin = FIRST_OF_ROW(X, x, x_layout);
#endif
#ifdef A
  ALONG_ROW(c) {
    FOR_EACH_VECTOR(LOAD_FOUR(A, a, START(a_layout)) + LOAD_FOUR(B, b, START(b_layout)),
                    STORE(X, REAL, VEC, x, START(x_layout) + column, accumulator);)
  }
#endif
  real shift = 0;
#if CENTRES
  real4 sums = 0;
  ALONG_ROW(c) sums += INSIDE(X_FOUR - origin);
  shift = combine_lanes(SUM_OF_FOUR(sums), false, lanes, shared) / length;
#endif
  real4 squares = 0;
  ALONG_ROW(c) {
    const real4 deviations = INSIDE(X_FOUR - origin - shift);
    squares += deviations * deviations;
  }
  const real inverse =
      1 / sqrt(combine_lanes(SUM_OF_FOUR(squares), false, lanes, shared) / length + epsilon);
  ALONG_ROW(c) { FINISH((X_FOUR - origin - shift) * inverse) }
  if (row < rows && lane_of(lanes) == 0) {
    if (CENTRES) means[means_offset + row] = origin + shift;
    rstds[rstds_offset + row] = inverse;
  }
}

#else

#define DY_FOUR LOAD_FOUR(DY, dy, START(dy_layout))
#ifdef WEIGHT
#define WEIGHTS LOAD_FOUR(WEIGHT, weight, weight_layout.offset)
#else
#define WEIGHTS ((real4)1)
#endif

#if WIDTH == 4
#define FINISH_AROUND(is_there, four, others) \
  index_t at[OPERANDS];                       \
  locate_in_matrix(arguments, row, c, at);    \
  const real4 accumulator = four;             \
  COMPUTE                                     \
  others;                                     \
  if (is_there) {                             \
    STORE_OUTPUTS                             \
  }
#else
#define FINISH_AROUND(is_there, four, others) \
  if (is_there) FINISH(four)                  \
  others
#endif

// Does one row of a part. Nested, these put the loads of several ahead of every store, so that
// their latencies overlap. A row past the end is computed from the last, and dropped.
#define PASS_AROUND(which, others)                                                               \
  {                                                                                              \
    const long row = top + min(which, count - 1);                                                \
    const real4 own = known[first_known + min(which, count - 1)];                                \
    const real4 slopes = DY_FOUR;                                                                \
    const real4 normal = (X_FOUR - own.s0) * own.s1;                                             \
    by_weight += which < count ? slopes * normal : (real4)0;                                     \
    by_bias += which < count ? slopes : (real4)0;                                                \
    FINISH_AROUND(which < count, (slopes * weights - own.s2 - normal * own.s3) * own.s1, others) \
  }

// After the sums along rows, the lanes of `part_rows` rows join to go down those rows together, so
// that each can also sum its columns.
__kernel void norm(NORM_PARAMETERS, __global void* dy, Matrix dy_layout, __global void* weight,
                   Matrix weight_layout, __global real* partials, uint part_rows) {
  __local real shared[MAX_GROUP_SIZE];
  // For each row: its statistics, and what x's gradient loses by moving the mean and the variance.
  __local real4 known[MAX_GROUP_SIZE];
  const long own_row = row_of(lanes);
  {
    const long row = own_row, at = min(row, rows - 1);
    const real mean = CENTRES ? means[means_offset + at] : 0, inverse = rstds[rstds_offset + at];
    real4 sums = 0, products = 0;
    ALONG_ROW(c) {
      const real4 slopes = INSIDE(DY_FOUR * WEIGHTS);
      sums += slopes;
      products += slopes * INSIDE((X_FOUR - mean) * inverse);
    }
    const real by_mean =
        CENTRES ? combine_lanes(SUM_OF_FOUR(sums), false, lanes, shared) / length : 0;
    const real by_variance = combine_lanes(SUM_OF_FOUR(products), false, lanes, shared) / length;
    if (lane_of(lanes) == 0)
      known[(uint)get_local_id(0) / lanes] = (real4)(mean, inverse, by_mean, by_variance);
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  const uint team = lanes * part_rows, first_known = (uint)get_local_id(0) / team * part_rows;
  const long part = row_of(team), top = part * part_rows;
  const int count = min((long)part_rows, rows - top);
  for (uint c = lane_of(team) * 4; c < (count > 0 ? length : 0); c += team * 4) {
    const real4 weights = WEIGHTS;
    real4 by_weight = 0, by_bias = 0;
    for (int i = 0; i < count; i += 4) {
      PASS_AROUND(i, PASS_AROUND(i + 1, PASS_AROUND(i + 2, PASS_AROUND(i + 3, ))))
    }
    __global real* own = partials + 2 * part * length;
    FOR_EACH_VECTOR(by_weight, *(__global Vector*)(own + column) = accumulator;)
    FOR_EACH_VECTOR(by_bias, *(__global Vector*)(own + length + column) = accumulator;)
  }
}

#endif
