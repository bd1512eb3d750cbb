// One number for each of up to MEMBERS vectors. Launched by src/opencl/ops/magnitudes.cc; follows
// programs/combination.cl.
//
// Work split: in `measure_pieces`, a work-group takes TURNS elements of one member for each of its
// work-items. In `join_pieces`, it takes all the pieces of one member. Its size is a power of two.
//
// Parameters: IN, the members' storage type. SQUARES. EACH_MEMBER(use) is use(0) use(1) ...

typedef struct {
  long offset[MEMBERS], count[MEMBERS];
  int first_piece[MEMBERS + 1];
  int padding;  // rusticl does not count what the compiler would add.
} Members;

INLINE void store_total(__global real* to, real value, __local real* shared) {
  const uint item = get_local_id(0);
  shared[item] = value;
  for (uint apart = get_local_size(0) / 2; apart > 0; apart /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item < apart) shared[item] = combine(shared[item], shared[item + apart]);
  }
  if (item == 0) to[get_group_id(0)] = shared[0];
}

#define POINTER(m) , const __global void* pointer##m

__kernel void measure_pieces(Members members, __global real* pieces EACH_MEMBER(POINTER)) {
  __local real shared[MAX_GROUP_SIZE];
  const int piece = get_group_id(0);
  const __global JOIN(bits_, IN)* x = pointer0;
  long count = 0;
  int first = 0;
  // With an index that varies, every work-item would copy the whole table, and rusticl crashes.
#define CHOOSE(m)                                                        \
  if (piece >= members.first_piece[m]) {                                 \
    x = (const __global JOIN(bits_, IN)*)pointer##m + members.offset[m]; \
    count = members.count[m], first = members.first_piece[m];            \
  }
  EACH_MEMBER(CHOOSE)
  const uint items = get_local_size(0);
  const long begin = (long)(piece - first) * items * TURNS;
  const uint length = min(count - begin, (long)items * TURNS);
  real total = 0;
#pragma unroll 8
  for (uint i = get_local_id(0); i < length; i += items) {
    const real value = LOAD(IN, REAL, , x + begin, i);
    const real term = SQUARES ? value * value : fabs(value);
    total = combine(total, term);
  }
  store_total(pieces, total, shared);
}

__kernel void join_pieces(Members members, const __global real* pieces, __global real* y,
                          long y_offset) {
  __local real shared[MAX_GROUP_SIZE];
  int begin = 0, end = 0;
#define FIND(m) \
  if (get_group_id(0) == m) begin = members.first_piece[m], end = members.first_piece[m + 1];
  EACH_MEMBER(FIND)
  real total = 0;
  for (int i = begin + get_local_id(0); i < end; i += get_local_size(0)) {
    total = combine(total, pieces[i]);
  }
  store_total(y + y_offset, total, shared);
}
