// Several Maps with one formula. Launched by src/opencl/ops/map_batch.cc; follows
// programs/formula.cl.
//
// Work split: each member has a run of work-groups, and a work-item takes four elements: as a
// vector if they are among the member's first `vector_count`, and otherwise one by one.
//
// Parameters: POINTERS declares the members' buffers, and `table` has WORDS numbers. From those,
// CHOOSE_MEMBER defines what ops/map.cl takes as arguments, and sets the variables above it. It
// indexes the table with constants only, or compilers would copy all of it to each work-item's
// memory.

typedef struct {
  long word[WORDS];
} Table;

#define MAP_AT(element)                     \
  index_t at[OPERANDS];                     \
  locate_origin(&arguments, at);            \
  locate(&arguments, 0, RANK, element, at); \
  COMPUTE                                   \
  STORE_OUTPUTS

__kernel void map_batch(POINTERS const Table table) {
  Arguments arguments;
  uint first_group, vector_count;
  CHOOSE_MEMBER
  const uint first = ((get_group_id(0) - first_group) * get_local_size(0) + get_local_id(0)) * 4;
  if (first + 4 <= vector_count) {
    MAP_AT(first)
    return;
  }
  // Each lane computes the same element, and the first is stored.
#undef LOAD
#undef STORE
#define LOAD(S, T, N, buffer, i) UNPACK(S, T, , ELEMENT(S, , buffer, i))
#define STORE(S, T, N, buffer, i, value) ELEMENT(S, , buffer, i) = PACK(S, T, , (value).s0)
#pragma unroll 1
  for (uint element = first; element < min(first + 4, (uint)arguments.size[0]); ++element) {
    MAP_AT(element)
  }
}
