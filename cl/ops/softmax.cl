// Softmax over rows that fit in a work-group's registers, so that memory is crossed once. Launched
// by src/opencl/ops/softmax.cc; follows programs/lanes.cl.
//
// Layout: element (r, c) of a matrix is at offset + r * pitch + c.
//
// Work split: lane i of a row holds vectors i, i + lanes, ..., HELD of them at most.
//
// Parameters: X and Y, the storage types. WIDTH and VEC, as in programs/formula.cl. LOGARITHM.

typedef JOIN(REAL, VEC) vec;

__kernel void softmax(__global void* x, long x_offset, long x_pitch, __global void* y,
                      long y_offset, long y_pitch, long rows, uint length, uint lanes) {
  __local real shared[MAX_GROUP_SIZE];
  const long row = row_of(lanes);
  const uint first = lane_of(lanes) * WIDTH, step = lanes * WIDTH;
  const uint columns = row < rows ? length : 0;  // Spare work-items only attend the barriers.

  // exp overflows float above 88.7; the shift prevents that and cancels in the quotient. fmax drops
  // a NaN, but it reaches the sum.
  vec held[HELD];
  vec largests = -INFINITY;
#pragma unroll
  for (uint i = 0; i < HELD; ++i) {
    const uint c = first + i * step;
    held[i] = c < columns ? LOAD(X, REAL, VEC, x, x_offset + row * x_pitch + c) : (vec)-INFINITY;
  }
#pragma unroll
  for (uint i = 0; i < HELD; ++i) largests = fmax(largests, held[i]);
  const real largest = combine_lanes(LARGEST_OF(largests), true, lanes, shared);

  vec sums = 0;
#pragma unroll
  for (uint i = 0; i < HELD; ++i) {
    if (first + i * step >= columns) continue;
    const vec shifted = held[i] - largest, weight = exp(shifted);
    held[i] = LOGARITHM ? shifted : weight;
    sums += weight;
  }
  const real sum = combine_lanes(SUM_OF(sums), false, lanes, shared);

  const real correction = LOGARITHM ? log(sum) : 1 / sum;
#pragma unroll
  for (uint i = 0; i < HELD; ++i) {
    const uint c = first + i * step;
    const vec result = LOGARITHM ? held[i] - correction : held[i] * correction;
    if (c < columns) STORE(Y, REAL, VEC, y, y_offset + row * y_pitch + c, result);
  }
}
