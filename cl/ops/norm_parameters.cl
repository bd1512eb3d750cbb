// Adds up the partial sums of ops/norm.cl, into the gradients of the weight and the bias. Launched
// by src/opencl/ops/norm.cc; follows programs/storage.cl.
//
// Work split: a work-group takes a band of fours of one of the two, with `lanes` work-items on
// each.
//
// Parameters: BY_WEIGHT and BY_BIAS, their storage types. HAS_WEIGHT. The work-group's size and
// `lanes` are powers of two, at most MAX_GROUP_SIZE.

typedef JOIN(REAL, 4) real4;

typedef struct {
  long offset, step;
} Vector;

// Either result may be null. The work-groups of the bias come last.
__kernel void add_parts(const __global real4* partials, uint parts, uint length, uint lanes,
                        __global void* by_weight, Vector weight_layout, __global void* by_bias,
                        Vector bias_layout) {
  __local real4 shared[MAX_GROUP_SIZE];
  const uint item = get_local_id(0), band = (uint)get_local_size(0) / lanes, lane = item / band;
  const uint fours = (length + 3) / 4, bands = (fours + band - 1) / band;
  const uint four = (uint)get_group_id(0) % bands * band + item % band;
  const bool is_bias = get_group_id(0) >= bands || !HAS_WEIGHT;
  real4 total = 0;
#pragma unroll 8
  for (size_t part = lane; part < (four < fours ? parts : 0); part += lanes) {
    total += partials[(2 * part + is_bias) * fours + four];
  }
  for (uint apart = lanes / 2; apart > 0; apart /= 2) {
    if (lane >= apart && lane < 2 * apart) shared[item] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (lane < apart) total += shared[item + apart * band];
  }
  const real each[4] = {total.s0, total.s1, total.s2, total.s3};
#pragma unroll
  for (uint i = 0; i < 4; ++i) {
    const long column = 4 * four + i;
    if (lane > 0 || column >= length) continue;
    if (is_bias)
      STORE(BY_BIAS, REAL, , by_bias, bias_layout.offset + column * bias_layout.step, each[i]);
    if (!is_bias)
      STORE(BY_WEIGHT, REAL, , by_weight, weight_layout.offset + column * weight_layout.step,
            each[i]);
  }
}
