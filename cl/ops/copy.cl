// A Copy with row indices, within the device. Launched by src/opencl/ops/copy_rows.cc; follows
// programs/formula.cl and programs/fault.cl.
//
// Layout: operand 0 is the source and 1 the destination; axis 0 is the rows. Index i of a list is
// at offset + i * stride.
//
// Work split: one work-item for each WIDTH elements that move, in row-major order.
//
// Parameters: GATHER and SCATTER, the types of the indices; COMPUTE and STORE_OUTPUTS, as in
// ops/map.cl.

typedef struct {
  long offset;
  long stride;
  long limit;  // The rows that there are to choose from; -1 if there is no list.
} RowList;

#define LOOK_UP(indices, list, i) \
  (list.limit < 0 ? (long)(i) : (long)indices[list.offset + (i)*list.stride])

INLINE bool is_in_range(RowList list, long i, long row, __global Fault* fault) {
  if (list.limit < 0 || (row >= 0 && row < list.limit)) return true;
  report_fault(fault, FAULT_ROW_INDEX, i, row, list.limit);
  return false;
}

__kernel void copy_rows(BUFFERS const Arguments arguments, long count, long row_length,
                        const __global GATHER* gather, RowList gather_list,
                        const __global SCATTER* scatter, RowList scatter_list,
                        __global Fault* fault) {
  if (get_global_id(0) * WIDTH >= count) return;
  const index_t element = get_global_id(0) * WIDTH;
  const index_t i = element / (index_t)row_length;
  const long from = LOOK_UP(gather, gather_list, i), to = LOOK_UP(scatter, scatter_list, i);
  if (!is_in_range(gather_list, i, from, fault) || !is_in_range(scatter_list, i, to, fault)) return;

  index_t at[OPERANDS];
  locate_origin(&arguments, at);
  at[0] += (index_t)from * (index_t)arguments.stride[0].along[0];
  at[1] += (index_t)to * (index_t)arguments.stride[1].along[0];
  locate(&arguments, 1, RANK, element - i * (index_t)row_length, at);
  COMPUTE
  STORE_OUTPUTS
}
