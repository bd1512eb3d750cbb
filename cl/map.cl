// Map and Random. Launched by src/opencl/map.cc; follows formula.cl, and random.cl if IS_RANDOM.
// Work split: one work-item for each WIDTH elements, in row-major order. If IS_UNROLLED, it is
// that of map_unrolled.cl.
// Parameters: STORE_OUTPUTS writes the outputs, after COMPUTE has read every input.

#if IS_RANDOM
#define RANDOM_STATE , const __global ulong* random_state
#else
#define RANDOM_STATE
#endif

__kernel void map(BUFFERS const Arguments arguments, long count RANDOM_STATE) {
#if IS_UNROLLED
  const index_t group = get_group_id(0);
  MAP_FOUR
#else
  if (get_global_id(0) * WIDTH >= count) return;
  const index_t element = get_global_id(0) * WIDTH;
  index_t at[OPERANDS];
  locate_origin(&arguments, at);
  locate(&arguments, 0, RANK, element, at);
  COMPUTE
  STORE_OUTPUTS
#endif
}
