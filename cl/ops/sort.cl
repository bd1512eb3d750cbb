// A stable merge sort of rows. Launched by src/opencl/ops/sort.cc; follows programs/storage.cl.
//
// Layout: rows are `length` apart, and `pitch` apart in the output. Of a sorted run, only the first
// `kept` are stored.
//
// Work split: a work-item for each element, which finds its own rank. `rank_runs` counts the
// elements before it in a short run, and `merge_runs` searches the other run of a pair.
//
// Parameters: DESCENDS.

typedef struct {
  long count, length, kept, run;
  long from_offset, pitch, values_offset, indices_offset;
} Pass;

INLINE bool precedes(real a, real b) {
  return DESCENDS ? b < a || (b == b && a != a) : a < b || (a == a && b != b);
}

#define PLACE(first, rank, index)                                           \
  if (rank < pass.kept) {                                                   \
    values[pass.values_offset + row * pass.pitch + first + rank] = own;     \
    indices[pass.indices_offset + row * pass.pitch + first + rank] = index; \
  }

__kernel void rank_runs(Pass pass, __global real* values, __global long* indices,
                        const __global real* from) {
  if (get_global_id(0) >= pass.count) return;
  const long row = get_global_id(0) / pass.length, place = get_global_id(0) % pass.length;
  const long first = place & -pass.run;
  from += pass.from_offset + row * pass.length + first;
  const int count = min(pass.run, pass.length - first), self = place - first;
  const real own = from[self];
  int rank = 0;
  for (int i = 0; i < count; ++i)
    rank += i < self ? !precedes(own, from[i]) : precedes(from[i], own);
  PLACE(first, rank, place)
}

__kernel void merge_runs(Pass pass, __global real* values, __global long* indices,
                         const __global real* from, const __global long* from_indices) {
  if (get_global_id(0) >= pass.count) return;
  const long row = get_global_id(0) / pass.length, place = get_global_id(0) % pass.length;
  const long first = place & -pass.run, other = first ^ pass.run;
  if (place - first >= pass.kept) return;
  const real own = from[get_global_id(0)];
  long low = 0, high = min(min(pass.length - other, pass.run), pass.kept);
  while (low < high) {
    const long middle = (low + high) / 2;
    const real theirs = from[row * pass.length + other + middle];
    if (other < first ? !precedes(own, theirs) : precedes(theirs, own)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  const long rank = place - first + low;
  PLACE(min(first, other), rank, from_indices[get_global_id(0)])
}
