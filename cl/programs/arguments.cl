// Where the operands of a formula (src/opencl/programs/formula_kernel.cc) lie.
//
// Layout: operand j's element at (c0, c1, ...) is offset[j] + c0 * stride[j].along[0] + ...
//
// Parameters: RANK, OPERANDS and SCALARS size the arguments. INDEX is uint where every index fits,
// since 64-bit division is slow.

typedef INDEX index_t;

typedef struct {
  long size[RANK];
  long offset[OPERANDS];
  struct {  // Mesa 22 miscounts the bytes of an argument that has an array of arrays.
    long along[RANK];
  } stride[OPERANDS];
  ulong scalar[SCALARS];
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
    for (int j = 0; j < OPERANDS; ++j)
      at[j] += coordinate * (index_t)arguments->stride[j].along[axis];
  }
}
