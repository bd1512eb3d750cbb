// Merges what attention found in each part of the keys, in a fixed order. Launched by
// src/opencl/ops/attention_kernels.cc; follows ops/attention_shares.cl.
//
// Layout: the parts' results are [batch, heads, queries, parts, HEAD], and their log_sums likewise
// end in [parts, 2].
//
// Work split: a work-group takes BAND fours of a query's result. Its size is a power of two from
// BAND up, and the work-items on each four share the parts out.

#define BAND 8

// Weights are relative to 2^largest, which is -infinity until a key is seen.
typedef struct {
  real4 sums;
  real largest, total;
  real2 gap;  // Mesa 22 miscopies a struct that has a hole.
} Merged;

INLINE Merged merge(Merged a, Merged b) {
  const real largest = fmax(a.largest, b.largest), shift = largest == -INFINITY ? 0 : largest;
  const real of_a = exp2(a.largest - shift), of_b = exp2(b.largest - shift);
  return (Merged){a.sums * of_a + b.sums * of_b, largest, a.total * of_a + b.total * of_b};
}

__kernel void merge_parts(Sizes sizes, const __global real4* results,
                          const __global real2* part_log_sums, __global bits* y, Layout y_layout,
                          __global real* log_sums, long log_sums_offset) {
  __local Merged shared[MAX_GROUP_SIZE];
  const uint item = get_local_id(0), lane = item / BAND, lanes = (uint)get_local_size(0) / BAND;
  const uint bands = HEAD / 4 / BAND, four = (uint)get_group_id(0) % bands * BAND + item % BAND;
  const size_t row = get_group_id(0) / bands;
  Merged own = {0, -INFINITY, 0};
#pragma unroll 2
  for (uint part = lane; part < sizes.parts; part += lanes) {
    const real2 log_sum = part_log_sums[row * sizes.parts + part];
    const real4 result = results[(row * sizes.parts + part) * (HEAD / 4) + four];
    const bool is_empty = log_sum.x == INFINITY && log_sum.y == 0;
    const real total = is_empty ? 0 : exp2(log_sum.y);
    own = merge(own, (Merged){result * total, is_empty ? -INFINITY : log_sum.x, total});
  }
  for (uint apart = lanes / 2; apart > 0; apart /= 2) {
    if (lane >= apart && lane < 2 * apart) shared[item] = own;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (lane < apart) own = merge(own, shared[item + apart * BAND]);
  }
  if (lane > 0 || 4 * four >= sizes.width) return;
  const uint query = (uint)row % sizes.queries, head = (uint)row / sizes.queries % sizes.heads;
  const uint sample = (uint)row / sizes.queries / sizes.heads;
  const long start =
      y_layout.offset + sample * y_layout.batch + head * y_layout.head + query * y_layout.row;
  STORE(IN, REAL, 4, y, start + 4 * four, own.sums * (own.total == 0 ? 0 : 1 / own.total));
  if (four > 0) return;
  log_sums[log_sums_offset + 2 * row] = own.total == 0 ? INFINITY : own.largest;
  log_sums[log_sums_offset + 2 * row + 1] = own.total == 0 ? 0 : log2(own.total);
}
