// Map and Random. Launched by src/opencl/ops/map.cc; follows programs/formula.cl, and ops/random.cl
// if IS_RANDOM.
//
// Work split: one work-item for each WIDTH elements, in row-major order. If IS_UNROLLED, WIDTH is 1
// and each takes four, a work-group apart.
//
// Parameters: STORE_OUTPUTS writes the outputs, after COMPUTE has read every input.

#if IS_RANDOM
#define RANDOM_STATE , const __global ulong *random_state, ulong seed, ulong draws
#else
#define RANDOM_STATE
#endif

#if IS_UNROLLED
// Nested, these put every load ahead of every store. Past the end, the last element is dropped.
#define MAP_AROUND(which, others)                                                               \
  {                                                                                             \
    const index_t wanted = (get_group_id(0) * 4 + which) * get_local_size(0) + get_local_id(0); \
    const index_t element = min(wanted, (index_t)(count - 1));                                  \
    index_t at[OPERANDS];                                                                       \
    locate_origin(&arguments, at);                                                              \
    locate(&arguments, 0, RANK, element, at);                                                   \
    COMPUTE                                                                                     \
    others;                                                                                     \
    if (wanted == element) {                                                                    \
      STORE_OUTPUTS                                                                             \
    }                                                                                           \
  }
#endif

__kernel void map(BUFFERS const Arguments arguments, long count RANDOM_STATE) {
#if IS_UNROLLED
  MAP_AROUND(0, MAP_AROUND(1, MAP_AROUND(2, MAP_AROUND(3, ))))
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
