// A banded matrix along one axis. Launched by src/opencl/ops/resample.cc; follows
// programs/formula.cl.
//
// Layout: operand 0 is y, 1 the start of x's line, in which elements are `step` apart, 2 the first
// source and 3 the first weight.
//
// Work split: a work-item for each WIDTH elements of y, which share their weights.

typedef JOIN(REAL, VEC) vector;

__kernel void resample(BUFFERS const Arguments arguments, long count, long taps, long step) {
  if (get_global_id(0) * WIDTH >= count) return;
  index_t at[OPERANDS];
  locate_origin(&arguments, at);
  locate(&arguments, 0, RANK, get_global_id(0) * WIDTH, at);
  index_t source = at[1] + (index_t)ELEMENT(i64, , buffer2, at[2]) * (index_t)step;
  vector sum = 0;
  for (index_t tap = 0; tap < (index_t)taps; ++tap, source += (index_t)step) {
    const real weight = ((const __global real*)buffer3)[at[3] + tap];
    if (weight != 0) sum += weight * *(const __global vector*)((__global real*)buffer1 + source);
  }
  *(__global vector*)((__global real*)buffer0 + at[0]) = sum;
}
