// What the code generated from a formula (src/opencl/formula_kernel.cc) builds on. Follows
// storage.cl. Layout:     operand j's element at (c0, c1, ...) is offset[j] + c0 * stride[j][0] +
// ... Parameters: RANK, OPERANDS and SCALARS size the arguments. INDEX is uint where every index
// fits,
//             since 64-bit division is slow. WIDTH, 1 or 4, is the elements in a `vec`.
//             BUFFERS declares buffer0, buffer1, ...; COMPUTE defines a `vec` for each node.

typedef INDEX index_t;
#if WIDTH == 1
typedef real vec;
#else
typedef JOIN(REAL, WIDTH) vec;
#endif

typedef struct {
  long size[RANK];
  long offset[OPERANDS];
  long stride[OPERANDS][RANK];
  real scalar[SCALARS];
} Arguments;

INLINE void locate_origin(const Arguments* arguments, index_t at[OPERANDS]) {
#pragma unroll
  for (int j = 0; j < OPERANDS; ++j) at[j] = (index_t)arguments->offset[j];
}

// Moves `at` on by the element-th position, in row-major order, of axes [first, last).
INLINE void locate(const Arguments* arguments, int first, int last, index_t element,
                   index_t at[OPERANDS]) {
#pragma unroll
  for (int axis = RANK - 1; axis >= 0; --axis) {
    if (axis < first || axis >= last) continue;
    const index_t size = (index_t)arguments->size[axis];
    const index_t rest = axis == first ? 0 : element / size;
    const index_t coordinate = element - rest * size;
    element = rest;
#pragma unroll
    for (int j = 0; j < OPERANDS; ++j) at[j] += coordinate * (index_t)arguments->stride[j][axis];
  }
}

// The primitives of src/op/formula.h.
#define op_negate(a) (-(a))
#define op_sqrt(a) sqrt(a)
#define op_exp(a) exp(a)
#define op_log(a) log(a)
#define op_cos(a) cos(a)
#define op_add(a, b) ((a) + (b))
#define op_subtract(a, b) ((a) - (b))
#define op_multiply(a, b) ((a) * (b))
#define op_divide(a, b) ((a) / (b))
// fmax and fmin would drop a NaN.
#define op_maximum(a, b) (((a) < (b)) | ((b) != (b)) ? (b) : (a))
#define op_minimum(a, b) (((b) < (a)) | ((b) != (b)) ? (b) : (a))
#define op_less(a, b) ((a) < (b) ? (vec)1 : (vec)0)
#define op_equal(a, b) ((a) == (b) ? (vec)1 : (vec)0)
#define op_select(a, b, c) ((a) != 0 ? (b) : (c))
