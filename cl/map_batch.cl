// Several Maps with one formula. Launched by src/opencl/map_batch.cc; follows map_unrolled.cl.
// Work split: each member has a run of work-groups. Single elements suit any length and alignment.
// Parameters: POINTERS declares the members' buffers, and `table` has WORDS numbers. From those,
// CHOOSE_MEMBER defines what map.cl takes as arguments, and sets `first_group`. It indexes the
// table with constants only, or compilers would copy all of it to each work-item's private memory.

typedef struct {
  long word[WORDS];
} Table;

__kernel void map_batch(POINTERS const Table table) {
  Arguments arguments;
  uint first_group;
  CHOOSE_MEMBER
  const index_t group = get_group_id(0) - first_group;
  const long count = arguments.size[0];
  MAP_FOUR
}
