// Layer norm and RMS norm, with an epilogue whose domain is [rows, length]. Launched by
// src/opencl/ops/norm.cc; follows programs/formula.cl and programs/lanes.cl.
//
// Layout: element (r, c) of a matrix is at offset + r * pitch + c. Means and rstds are [rows], and
// partial sums [work-groups, 2, fours of a row].
//
// Work split: lane i of a row sums fours i, i + lanes, ..., whatever WIDTH is, so that no formula
// changes the order.
//
// Parameters: X, A, B, DY and WEIGHT, the storage types of those that there are. CENTRES.
// SUMS_BIAS, if its gradient is wanted. HELD, how many fours each lane keeps in registers; with 0,
// a row is read again for each sum.

typedef JOIN(REAL, 4) real4;
typedef JOIN(REAL, VEC) Vector;

typedef struct {
  long offset;
  long pitch;
} Matrix;

#define START(layout) ((layout).offset + row * (layout).pitch)
#define COLUMN_OF(i) ((lane_of(lanes) + (i)*lanes) * 4)

// For the four from column c on. Past the end they repeat the last, which INSIDE makes zeros.
#if WIDTH == 4
#define LOAD_FOUR(S, buffer, start) LOAD(S, REAL, 4, buffer, (start) + min(c, length - 4))
#define INSIDE(four) (c < length ? (four) : (real4)0)
#else
#define LOAD_ONE(S, buffer, start, i) LOAD(S, REAL, , buffer, (start) + min(c + i, length - 1))
#define LOAD_FOUR(S, buffer, start)                                     \
  (real4)(LOAD_ONE(S, buffer, start, 0), LOAD_ONE(S, buffer, start, 1), \
          LOAD_ONE(S, buffer, start, 2), LOAD_ONE(S, buffer, start, 3))
#define INSIDE(four) first_of(four, length - min(c, length))

INLINE real4 first_of(real4 four, uint count) {
  return (real4)(count > 0 ? four.s0 : 0, count > 1 ? four.s1 : 0, count > 2 ? four.s2 : 0,
                 count > 3 ? four.s3 : 0);
}
#endif

// The lane's four number i starts at column c. Spare work-items repeat the last row, and store
// nothing.
#if HELD
#define FOURS HELD
#define UNROLLED _Pragma("unroll")
#define KEEP(name, four) name[i] = (four)
#define KEPT(name, four) name[i]
#else
#define FOURS ((length - 1) / 4 / lanes + 1)
#define UNROLLED _Pragma("unroll 1")
#define KEEP(name, four)
#define KEPT(name, four) (four)
#endif
#define ALONG_ROW for (uint i = 0, c = COLUMN_OF(0); i < FOURS; ++i, c += lanes * 4)
#if HELD
#define EACH_FOUR _Pragma("unroll") ALONG_ROW
#else
#define EACH_FOUR _Pragma("unroll 4") ALONG_ROW
#endif
#define ROOM (HELD ? HELD : 1)

// Runs the statements with `accumulator` set to each vector of WIDTH in a four, at `column`.
#define FOR_EACH_VECTOR(four, statements)                             \
  {                                                                   \
    const real4 all = four;                                           \
    _Pragma("unroll") for (uint done = 0; done < 4; done += WIDTH) {  \
      const uint column = c + done;                                   \
      const Vector accumulator = ((const Vector*)&all)[done / WIDTH]; \
      if (exists && column < length) {                                \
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

// Runs the epilogue on `four`, for each of the lane's fours.
#if WIDTH == 4
// Nested, these put the loads of several ahead of every store, so that their latencies overlap.
#define FINISH_AROUND(which, four, others)                    \
  {                                                           \
    const uint i = min(which, FOURS - 1U), c = COLUMN_OF(i);  \
    index_t at[OPERANDS];                                     \
    locate_in_matrix(arguments, row, min(c, length - 4), at); \
    const real4 accumulator = four;                           \
    COMPUTE                                                   \
    others;                                                   \
    if (exists && which < FOURS && c < length) {              \
      STORE_OUTPUTS                                           \
    }                                                         \
  }
#define FINISH_ROW(four)                                                                           \
  UNROLLED for (uint first = 0; first < FOURS; first += 4) {                                       \
    FINISH_AROUND(first, four,                                                                     \
                  FINISH_AROUND(first + 1, four,                                                   \
                                FINISH_AROUND(first + 2, four, FINISH_AROUND(first + 3, four, )))) \
  }
#else
INLINE void finish(BUFFERS const Arguments arguments, index_t row, index_t column,
                   real accumulator) {
  index_t at[OPERANDS];
  locate_in_matrix(arguments, row, column, at);
  COMPUTE
  STORE_OUTPUTS
}

#define FINISH_ROW(four)                   \
  UNROLLED ALONG_ROW FOR_EACH_VECTOR(four, \
                                     finish(BUFFER_NAMES arguments, row, column, accumulator);)
#endif

#define X_FOUR LOAD_FOUR(X, x, START(x_layout))
#define NORM_PARAMETERS                                                                       \
  BUFFERS const Arguments arguments, __global void *x, Matrix x_layout, __global real *means, \
      long means_offset, __global real *rstds, long rstds_offset, long rows, uint length,     \
      uint lanes

#ifndef DY

#define FIRST_OF_ROW(S, buffer, layout) LOAD(S, REAL, , buffer, START(layout))
#define SUM_OF_ADDENDS (LOAD_FOUR(A, a, START(a_layout)) + LOAD_FOUR(B, b, START(b_layout)))

__kernel void norm(NORM_PARAMETERS, __global void* a, Matrix a_layout, __global void* b,
                   Matrix b_layout, real epsilon) {
  __local real shared[MAX_GROUP_SIZE];
  const bool exists = row_of(lanes) < rows;
  const long row = min(row_of(lanes), rows - 1);
  // Measured from the first element, a large mean is never rounded, and equal ones give 0.
#if !CENTRES
  const real origin = 0;
#elif defined(A)  // Another lane stores it.
  const real first_sum = FIRST_OF_ROW(A, a, a_layout) + FIRST_OF_ROW(B, b, b_layout);
  const real origin = UNPACK(X, REAL, , PACK(X, REAL, , first_sum));
#else
  const real origin = FIRST_OF_ROW(X, x, x_layout);
#endif
  real4 values[ROOM];
#ifdef A
  EACH_FOUR KEEP(values, UNPACK(X, REAL, 4, PACK(X, REAL, 4, SUM_OF_ADDENDS)));
  EACH_FOUR FOR_EACH_VECTOR(KEPT(values, SUM_OF_ADDENDS),
                            STORE(X, REAL, VEC, x, START(x_layout) + column, accumulator);)
#else
  EACH_FOUR KEEP(values, X_FOUR);
#endif
      real shift = 0;
#if CENTRES
  real4 sums = 0;
  EACH_FOUR sums += INSIDE(KEPT(values, X_FOUR) - origin);
  shift = combine_lanes(SUM_OF_FOUR(sums), false, lanes, shared) / length;
#endif
  real4 squares = 0;
  EACH_FOUR {
    const real4 deviations = INSIDE(KEPT(values, X_FOUR) - origin - shift);
    squares += deviations * deviations;
  }
  const real inverse =
      1 / sqrt(combine_lanes(SUM_OF_FOUR(squares), false, lanes, shared) / length + epsilon);
  FINISH_ROW((KEPT(values, X_FOUR) - origin - shift) * inverse)
  if (exists && lane_of(lanes) == 0) {
    if (CENTRES) means[means_offset + row] = origin + shift;
    rstds[rstds_offset + row] = inverse;
  }
}

#else

#define DY_FOUR LOAD_FOUR(DY, dy, START(dy_layout))
#define NORMAL ((X_FOUR - mean) * inverse)
#ifdef WEIGHT
#define WEIGHED(four) ((four)*LOAD_FOUR(WEIGHT, weight, weight_layout.offset))
#else
#define WEIGHED(four) (four)
#endif

// Leaves the sum of the teams' values with the first team.
INLINE real4 combine_teams(real4 value, uint lanes, __local real4* shared) {
  const uint item = get_local_id(0);
  barrier(CLK_LOCAL_MEM_FENCE);
  shared[item] = value;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (uint other = item + lanes; other < (item < lanes ? get_local_size(0) : 0); other += lanes)
    value += shared[other];
  return value;
}

// A team of lanes takes `turns` rows, so that each lane can also sum its columns, for the gradients
// of the weight and the bias. If it holds no fours, a work-group is one team.
__kernel void norm(NORM_PARAMETERS, __global void* dy, Matrix dy_layout, __global void* weight,
                   Matrix weight_layout, __global real4* partials, uint turns) {
  __local real4 shared[MAX_GROUP_SIZE];
  const uint fours_of_row = (length + 3) / 4;
  __global real4* by_weight = partials + 2 * get_group_id(0) * fours_of_row;
  __global real4* by_bias = by_weight + fours_of_row;
  real4 own_by_weight[ROOM] = {0}, own_by_bias[ROOM] = {0};
  for (uint turn = 0; turn < turns; ++turn) {
    const long wanted = row_of(lanes) + turn * (get_global_size(0) / lanes),
               row = min(wanted, rows - 1);
    const bool exists = wanted < rows;
    const real mean = CENTRES ? means[means_offset + row] : 0, inverse = rstds[rstds_offset + row];
    real4 normals[ROOM], slopes[ROOM], sums = 0, products = 0;
    EACH_FOUR {
      const real4 normal = NORMAL, given = DY_FOUR, slope = WEIGHED(given);
      KEEP(normals, normal);
      KEEP(slopes, slope);
      sums += INSIDE(slope);
      products += INSIDE(slope * normal);
      if (HELD && exists) {
        own_by_weight[i] += given * normal;
        if (SUMS_BIAS) own_by_bias[i] += given;
      } else if (exists && c < length) {
        by_weight[c / 4] = (turn > 0 ? by_weight[c / 4] : (real4)0) + given * normal;
        if (SUMS_BIAS) by_bias[c / 4] = (turn > 0 ? by_bias[c / 4] : (real4)0) + given;
      }
    }
    // What x's gradient loses by moving the mean and the variance.
    const real by_mean =
        CENTRES ? combine_lanes(SUM_OF_FOUR(sums), false, lanes, (__local real*)shared) / length
                : 0;
    const real by_variance =
        combine_lanes(SUM_OF_FOUR(products), false, lanes, (__local real*)shared) / length;
    FINISH_ROW((KEPT(slopes, WEIGHED(DY_FOUR)) - by_mean - KEPT(normals, NORMAL) * by_variance) *
               inverse)
  }
#if HELD
  EACH_FOUR {
    const bool stores = get_local_id(0) < lanes && c < length;
    const real4 of_weight = combine_teams(own_by_weight[i], lanes, shared);
    if (stores) by_weight[c / 4] = of_weight;
#if SUMS_BIAS
    const real4 of_bias = combine_teams(own_by_bias[i], lanes, shared);
    if (stores) by_bias[c / 4] = of_bias;
#endif
  }
#endif
}

#endif
