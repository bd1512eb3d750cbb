// Map and Random. Launched by src/opencl/ops/map.cc; follows programs/formula.cl, and ops/random.cl
// if IS_RANDOM.
//
// Work split: one work-item for each WIDTH elements, in row-major order. Each takes TURNS of those,
// a work-group apart: 1, 2 or 4.
//
// Parameters: STORE_OUTPUTS writes the outputs, after COMPUTE has read every input.

#if IS_RANDOM
#define RANDOM_STATE , const __global ulong *random_state, ulong seed, ulong draws
#else
#define RANDOM_STATE
#endif

#if TURNS > 1
// Nested, these put every load ahead of every store. A turn past the end computes the work-item's
// own first element and drops it: in place, another's element could be written meanwhile.
#define MAP_AROUND(which, others)                                     \
  {                                                                   \
    const index_t wanted = first + which * get_local_size(0) * WIDTH; \
    const index_t element = wanted < (index_t)count ? wanted : first; \
    index_t at[OPERANDS];                                             \
    locate_origin(&arguments, at);                                    \
    locate(&arguments, 0, RANK, element, at);                         \
    COMPUTE                                                           \
    others;                                                           \
    if (wanted == element) {                                          \
      STORE_OUTPUTS                                                   \
    }                                                                 \
  }
#endif

__kernel void map(BUFFERS const Arguments arguments, long count RANDOM_STATE) {
  const size_t item = get_group_id(0) * TURNS * get_local_size(0) + get_local_id(0);
  if (item * WIDTH >= count) return;
  const index_t first = item * WIDTH;
#if TURNS == 4
  MAP_AROUND(0, MAP_AROUND(1, MAP_AROUND(2, MAP_AROUND(3, ))))
#elif TURNS == 2
  MAP_AROUND(0, MAP_AROUND(1, ))
#else
  const index_t element = first;
  index_t at[OPERANDS];
  locate_origin(&arguments, at);
  locate(&arguments, 0, RANK, element, at);
  COMPUTE
  STORE_OUTPUTS
#endif
}
