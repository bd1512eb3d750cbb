// Reduce. Launched by src/opencl/reduce.cc; follows formula.cl, with WIDTH 1.
//
// Layout: the first KEPT axes number the outputs, and the rest are folded. The output is the last
// operand. Partial result s of output o is at o * segments + s.
//
// Work split: a work-group folds one segment for a band of outputs, with `lanes` work-items on
// each. Neighbouring work-items take neighbouring outputs if `across`, else neighbouring elements.
// With several segments, a second launch folds their partial results. The order of additions
// depends on the sizes alone, so results repeat exactly.
//
// Parameters: SUM, LARGEST and GIVES_INDEX choose the fold. RESULT is the node to fold, and OUTPUT
// the storage type of OUTPUT_BUFFER. The work-group's size and `lanes` are powers of two, at most
// MAX_GROUP_SIZE.

// Folds (value, index) into (*total, *best). An index of -1 means that there is no value.
INLINE void fold(real* total, long* best, real value, long index) {
#if SUM
  *total += value;
#else
  const bool is_nan = value != value, was_nan = *total != *total;
  const bool beats = is_nan ? !was_nan : LARGEST ? value > *total : value < *total;
  const bool ties = is_nan ? was_nan : value == *total;
  if (index >= 0 && (*best < 0 || beats || (ties && index < *best))) {
    *total = value;
    *best = index;
  }
#endif
}

__kernel void reduce(BUFFERS const Arguments arguments, long outputs, long length, long segment,
                     int lanes, int across, int reads_partials, real divisor,
                     __global real* partial_totals, __global long* partial_bests) {
  __local real totals[MAX_GROUP_SIZE];
  __local long bests[SUM ? 1 : MAX_GROUP_SIZE];

  const uint item = get_local_id(0), band = (uint)get_local_size(0) / lanes;
  const uint lane = across ? item / band : item % lanes;
  const index_t bands = ((index_t)outputs + band - 1) / band;
  const index_t segments = (index_t)get_num_groups(0) / bands;
  const index_t part = (index_t)get_group_id(0) / bands;
  const index_t output =
      (index_t)get_group_id(0) % bands * band + (across ? item % band : item / lanes);

  index_t origin[OPERANDS];
  locate_origin(&arguments, origin);
  locate(&arguments, 0, KEPT, output, origin);

  real total = 0;
  long best = -1;
  const index_t begin = part * (index_t)segment + lane;
  const index_t end = output < outputs ? min((long)(part + 1) * segment, length) : 0;
  if (reads_partials) {
    for (index_t i = begin; i < end; i += lanes) {
      const long at = output * length + i;
      fold(&total, &best, partial_totals[at], SUM ? 0 : partial_bests[at]);
    }
  } else {
#pragma unroll 8
    for (index_t i = begin; i < end; i += lanes) {
      index_t at[OPERANDS];
#pragma unroll
      for (int j = 0; j < OPERANDS; ++j) at[j] = origin[j];
      locate(&arguments, KEPT, RANK, i, at);
      COMPUTE
      fold(&total, &best, RESULT, i);
    }
  }

  for (uint apart = lanes / 2; apart > 0; apart /= 2) {
    totals[item] = total;
    if (!SUM) bests[item] = best;
    barrier(CLK_LOCAL_MEM_FENCE);
    const uint partner = item + (across ? apart * band : apart);
    if (lane < apart) fold(&total, &best, totals[partner], SUM ? 0 : bests[partner]);
    barrier(CLK_LOCAL_MEM_FENCE);
  }

  if (lane != 0 || output >= outputs) return;
  if (segments > 1) {
    partial_totals[(long)output * segments + part] = total;
    if (!SUM) partial_bests[(long)output * segments + part] = best;
  } else {
#if GIVES_INDEX
    ((__global long*)OUTPUT_BUFFER)[origin[OPERANDS - 1]] = best;
#else
    const real result = total / divisor;
    STORE(OUTPUT, REAL, , OUTPUT_BUFFER, origin[OPERANDS - 1], result);
#endif
  }
}
