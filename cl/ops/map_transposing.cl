// A Map with an input that lies across its outputs. Launched by src/opencl/ops/map.cc; follows
// programs/formula.cl.
//
// Work split: a work-group takes a square of the last two axes. It reads operand number CROSSING
// down its columns, which are adjacent in memory, into local memory, and computes along the rows.
//
// Parameters: SIDE, of the square. CROSSING_TYPE, that operand's storage type. The formula has it
// as `accumulator`. STORE_OUTPUTS, as in ops/map.cl.

// What a work-item of a full work-group does; those of a smaller one go round again.
#define PER_ITEM (SIDE * SIDE / MAX_GROUP_SIZE)

__kernel void map(BUFFERS const Arguments arguments) {
  __local JOIN(bits_, CROSSING_TYPE) square[SIDE][SIDE + 1];

  const index_t height = arguments.size[RANK - 2], width = arguments.size[RANK - 1];
  const index_t down = (height + SIDE - 1) / SIDE, across = (width + SIDE - 1) / SIDE;
  const index_t number = get_group_id(0);
  const index_t top = number / across % down * SIDE, left = number % across * SIDE;
  index_t corner[OPERANDS];
  locate_origin(&arguments, corner);
  locate(&arguments, 0, RANK - 2, number / across / down, corner);

  for (uint item = get_local_id(0); item < MAX_GROUP_SIZE; item += get_local_size(0)) {
#pragma unroll
    for (int turn = 0; turn < PER_ITEM; ++turn) {
      const uint i = item % SIDE, j = item / SIDE + turn * (MAX_GROUP_SIZE / SIDE);
      // Clamped, not skipped, so that no branch keeps one load waiting for another.
      const index_t at =
          corner[CROSSING] + min(top + i, height - 1) +
          min(left + j, width - 1) * (index_t)arguments.stride[CROSSING].along[RANK - 1];
      square[i][j] = ELEMENT(CROSSING_TYPE, , JOIN(buffer, CROSSING), at);
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);

#pragma unroll 4
  for (uint place = get_local_id(0); place < SIDE * SIDE; place += get_local_size(0)) {
    const uint i = place / SIDE, j = place % SIDE;
    if (top + i >= height || left + j >= width) continue;
    index_t at[OPERANDS];
#pragma unroll
    for (int k = 0; k < OPERANDS; ++k) {
      at[k] = corner[k] + (top + i) * (index_t)arguments.stride[k].along[RANK - 2] +
              (left + j) * (index_t)arguments.stride[k].along[RANK - 1];
    }
    const real accumulator = UNPACK(CROSSING_TYPE, REAL, , square[i][j]);
    COMPUTE
    STORE_OUTPUTS
  }
}
