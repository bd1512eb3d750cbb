// Reduce. Launched by src/opencl/ops/reduce.cc; follows programs/formula.cl.
//
// Layout: KEPT axes number the outputs, and the rest are reduced. The kept ones come last if
// ACROSS, and otherwise first. The output is the last operand. Partial result s of output o is at
// o * segments + s.
//
// Work split: a work-group reduces one segment for a band of outputs, with `lanes` work-items on
// each. If ACROSS, neighbouring work-items take neighbouring outputs, WIDTH each. If not, they take
// neighbouring runs of four elements. With several segments, `reduce_partials` follows. The order
// of additions depends on the sizes, ACROSS and the device, and not on WIDTH.
//
// Parameters: SUM, LARGEST and GIVES_INDEX choose the kind. RESULT is the node to reduce, and
// OUTPUT the storage type of OUTPUT_BUFFER. UNROLL is how many loads to keep in flight. The
// work-group's size and `lanes` are powers of two, at most MAX_GROUP_SIZE.

#define FIRST_KEPT (ACROSS ? RANK - KEPT : 0)
#define FIRST_REDUCED (ACROSS ? 0 : KEPT)
#define OUTPUTS_EACH (ACROSS ? WIDTH : 1)
#define RUN (ACROSS ? 1 : 4)
#define LEAVES_A_HOLE_float 1

// The best or total so far. An index of -1 means that there is none.
typedef struct {
  real value;
#if !SUM
#if IS_RUSTICL && JOIN(LEAVES_A_HOLE_, REAL)
  int gap;  // Mesa 22 miscopies a struct that has a hole.
#endif
  long index;
#endif
} Partial;

INLINE Partial partial_of(real value, long index) {
#if SUM
  return (Partial){index < 0 ? 0 : value};
#else
  return (Partial){.value = value, .index = index};
#endif
}

INLINE Partial merge(Partial last, Partial next) {
#if SUM
  return (Partial){last.value + next.value};
#else
  const bool is_nan = next.value != next.value, was_nan = last.value != last.value;
  const bool beats = is_nan    ? !was_nan
                     : LARGEST ? next.value > last.value
                               : next.value < last.value;
  const bool ties = is_nan ? was_nan : next.value == last.value;
  return next.index >= 0 && (last.index < 0 || beats || (ties && next.index < last.index)) ? next
                                                                                           : last;
#endif
}

// Leaves the result of all lanes with lane 0. The next lane is `spacing` work-items on.
INLINE void merge_lanes(Partial* own, int count, uint lane, uint lanes, uint spacing,
                        __local Partial* shared) {
  const uint item = get_local_id(0);
  for (uint apart = lanes / 2; apart > 0; apart /= 2) {
    for (int i = 0; i < count && lane >= apart && lane < 2 * apart; ++i) {
      shared[i * MAX_GROUP_SIZE + item] = own[i];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = 0; i < count && lane < apart; ++i) {
      own[i] = merge(own[i], shared[i * MAX_GROUP_SIZE + item + apart * spacing]);
    }
  }
}

INLINE void finish(const Arguments* arguments, __global void* buffer, index_t output,
                   Partial partial, real divisor) {
  index_t at[OPERANDS];
  locate_origin(arguments, at);
  locate(arguments, FIRST_KEPT, FIRST_KEPT + KEPT, output, at);
#if GIVES_INDEX
  ELEMENT(i64, , buffer, at[OPERANDS - 1]) = partial.index;
#else
  const real result = partial.value / divisor;
  STORE(OUTPUT, REAL, , buffer, at[OPERANDS - 1], result);
#endif
}

__kernel void reduce(BUFFERS const Arguments arguments, long outputs, real divisor,
                     __global Partial* partials, long segments, uint lanes, long length,
                     long segment) {
  __local Partial shared[OUTPUTS_EACH * MAX_GROUP_SIZE];
  const uint item = get_local_id(0), band = (uint)get_local_size(0) / lanes;
  const uint lane = ACROSS ? item / band : item % lanes;
  const index_t bands = (index_t)get_num_groups(0) / (index_t)segments;
  const index_t part = (index_t)get_group_id(0) / bands;
  const index_t output =
      ((index_t)get_group_id(0) % bands * band + (ACROSS ? item % band : item / lanes)) *
      OUTPUTS_EACH;

  index_t origin[OPERANDS];
  locate_origin(&arguments, origin);
  locate(&arguments, FIRST_KEPT, FIRST_KEPT + KEPT, output, origin);

  Partial own[OUTPUTS_EACH];
  for (int i = 0; i < OUTPUTS_EACH; ++i) own[i] = partial_of(0, -1);
  const index_t step = lanes * RUN, begin = part * (index_t)segment + lane * RUN;
  const index_t end = min((long)(part + 1) * segment, length);
  const uint turns = output < outputs && begin < end ? (end - begin + step - 1) / step : 0;
#pragma unroll UNROLL
  for (uint turn = 0; turn < turns; ++turn) {
    Partial run[4];
#pragma unroll
    for (int i = 0; i < RUN; i += WIDTH) {
      const index_t element = begin + turn * step + i;
      run[i] = partial_of(0, -1);
      if (i > 0 && element >= end) continue;
      index_t at[OPERANDS];
#pragma unroll
      for (int j = 0; j < OPERANDS; ++j) at[j] = origin[j];
      locate(&arguments, FIRST_REDUCED, FIRST_REDUCED + RANK - KEPT, element, at);
      COMPUTE
#if WIDTH == 1
      run[i] = partial_of(RESULT, element);
#else
      const real values[4] = {RESULT.s0, RESULT.s1, RESULT.s2, RESULT.s3};
#pragma unroll
      for (int j = 0; j < 4; ++j) run[j] = partial_of(values[j], element + (ACROSS ? 0 : j));
#endif
    }
#if ACROSS
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) own[i] = merge(own[i], run[i]);
#else
    own[0] = merge(own[0], merge(merge(run[0], run[1]), merge(run[2], run[3])));
#endif
  }

  merge_lanes(own, OUTPUTS_EACH, lane, lanes, ACROSS ? band : 1, shared);
  if (lane != 0 || output >= outputs) return;
#pragma unroll
  for (int i = 0; i < OUTPUTS_EACH; ++i) {
    if (segments > 1) {
      partials[(output + i) * segments + part] = own[i];
    } else {
      finish(&arguments, OUTPUT_BUFFER, output + i, own[i], divisor);
    }
  }
}

__kernel void reduce_partials(BUFFERS const Arguments arguments, long outputs, real divisor,
                              const __global Partial* partials, long segments, uint lanes) {
  __local Partial shared[MAX_GROUP_SIZE];
  const uint lane = (uint)get_local_id(0) % lanes;
  const long output = get_global_id(0) / lanes;
  Partial own[1] = {partial_of(0, -1)};  // Mesa 22 crashes on indexing a lone struct.
#pragma unroll 4
  for (long i = lane; i < (output < outputs ? segments : 0); i += lanes) {
    own[0] = merge(own[0], partials[output * segments + i]);
  }
  merge_lanes(own, 1, lane, lanes, 1, shared);
  if (lane == 0 && output < outputs) finish(&arguments, OUTPUT_BUFFER, output, own[0], divisor);
}
