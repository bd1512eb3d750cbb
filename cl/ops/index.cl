// Gather and scatter. Launched by src/opencl/ops/index.cc; follows programs/formula.cl,
// programs/fault.cl and programs/combination.cl.
//
// Layout: operand 0 is the indices, 1 the values and 2 the table. The table's stride along AXIS is
// given as `step`, and is 0 in the arguments.
//
// Work split: a gather has a work-item for each value. A scatter has `parts` for each line along
// AXIS. Each reads the whole line of indices and combines the values of those that are its own, so
// no two write one element, and every sum is made in order. One launch takes [begin, end) of the
// line.
//
// Parameters: INDICES and VALUES, the storage types. FAULT, the op's kind of fault.

#define WRAPS (FAULT == FAULT_INDEX)
#define COMBINE_INTO(place, value) place = combine(place, value)

// The position in the table that the index at `at` chooses, or -1.
INLINE long look_up(__global void* indices, index_t at, long limit, long element, bool reports,
                    __global Fault* fault) {
  const long index = LOAD(INDICES, long, , indices, at);
  if (index >= (WRAPS ? -limit : 0) && index < limit) return index < 0 ? index + limit : index;
  if (reports) report_fault(fault, FAULT, element, index, limit);
  return -1;
}

__kernel void gather(BUFFERS const Arguments arguments, long count, long limit, long step,
                     __global Fault* fault) {
  if (get_global_id(0) >= count) return;
  index_t at[OPERANDS];
  locate_origin(&arguments, at);
  locate(&arguments, 0, RANK, get_global_id(0), at);
  const long index = look_up(buffer0, at[0], limit, get_global_id(0), true, fault);
  ELEMENT(VALUES, , buffer1, at[1]) =
      index < 0 ? 0 : ELEMENT(VALUES, , buffer2, at[2] + (index_t)index * (index_t)step);
}

// `parts` is a power of two. `inner` is the number of elements in the axes after AXIS.
__kernel void scatter(BUFFERS const Arguments arguments, long lines, long limit, long step,
                      __global Fault* fault, long inner, long parts, long begin, long end) {
  if (get_global_id(0) >= lines * parts) return;
  const long part = get_global_id(0) / lines, line = get_global_id(0) % lines;
  const long length = arguments.size[AXIS];
  index_t at[OPERANDS];
  locate_origin(&arguments, at);
  locate(&arguments, 0, AXIS, line / inner, at);
  locate(&arguments, AXIS + 1, RANK, line % inner, at);
  locate(&arguments, AXIS, AXIS + 1, begin, at);
  long element = (line / inner * length + begin) * inner + line % inner;
  for (long i = begin; i < end; ++i, element += inner) {
    const long index = look_up(buffer0, at[0], limit, element, part == 0, fault);
    if (index >= 0 && (index & (parts - 1)) == part) {
      COMBINE_INTO(ELEMENT(VALUES, , buffer2, at[2] + (index_t)index * (index_t)step),
                   ELEMENT(VALUES, , buffer1, at[1]));
    }
    at[0] += (index_t)arguments.stride[0].along[AXIS];
    at[1] += (index_t)arguments.stride[1].along[AXIS];
  }
}

#if OPERANDS == 5
// The same for long lines, which have been sorted: operand 3 is the indices in order, and 4 where
// each came from. The work-item of the first of equal ones takes them all, as far as `end`.
__kernel void scatter_sorted(BUFFERS const Arguments arguments, long lines, long limit, long step,
                             __global Fault* fault, long inner, long begin, long end) {
  const long line = get_global_id(0) % lines, first = begin + get_global_id(0) / lines;
  if (first >= end) return;
  index_t at[OPERANDS];
  locate_origin(&arguments, at);
  locate(&arguments, 0, AXIS, line / inner, at);
  locate(&arguments, AXIS + 1, RANK, line % inner, at);
#define ALONG(j, i) (at[j] + (index_t)(i) * (index_t)arguments.stride[j].along[AXIS])
#define SORTED(i) ELEMENT(i64, , buffer3, ALONG(3, i))
#define SOURCE(i) ELEMENT(i64, , buffer4, ALONG(4, i))
  const long key = SORTED(first);
  if (first > begin && SORTED(first - 1) == key) return;
  const long element = (line / inner * arguments.size[AXIS] + SOURCE(first)) * inner + line % inner;
  const long index = look_up(buffer0, ALONG(0, SOURCE(first)), limit, element, true, fault);
  if (index < 0) return;
  const index_t chosen = at[2] + (index_t)index * (index_t)step;
  JOIN(bits_, VALUES) total = ELEMENT(VALUES, , buffer2, chosen);
  // With the end known, loads need not wait for each other.
  long last = first;
  for (long bit = 1L << 63 - clz(end - first); bit > 0; bit /= 2) {
    if (last + bit < end && SORTED(last + bit) == key) last += bit;
  }
#pragma unroll 16
  for (long i = first; i <= last; ++i) {
    COMBINE_INTO(total, ELEMENT(VALUES, , buffer1, ALONG(1, SOURCE(i))));
  }
  ELEMENT(VALUES, , buffer2, chosen) = total;
}
#endif

#if RANK == 3 && AXIS == 1
#define MARK_WORDS 128

// The same for whole rows, as in an embedding's gradient: the domain is [1, rows, inner], and the
// indices stand still along the last axis. A work-group has some columns of one part. It marks the
// rows that are its own, a batch at a time, and then each work-item adds its column of those.
__kernel void scatter_rows(BUFFERS const Arguments arguments, long inner, long limit, long step,
                           __global Fault* fault, long parts, long begin, long end) {
  __local uint marks[MARK_WORDS];
  const uint item = get_local_id(0), items = get_local_size(0);
  const long part = get_group_id(0) & (parts - 1);
  const long column = get_group_id(0) / parts * items + item;
#define PLACE(j, row)                                                     \
  (index_t)(arguments.offset[j] + (row)*arguments.stride[j].along[AXIS] + \
            column * arguments.stride[j].along[2])
#define INDEX_OF(row, reports) look_up(buffer0, PLACE(0, row), limit, (row)*inner, reports, fault)
  for (long first = begin; first < end; first += 32 * MARK_WORDS) {
    const uint count = min(end - first, 32L * MARK_WORDS);
    for (uint word = item; word < MARK_WORDS; word += items) marks[word] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint i = item; i < count; i += items) {
      const long index = INDEX_OF(first + i, get_group_id(0) == 0);
      if (index >= 0 && (index & (parts - 1)) == part) atomic_or(&marks[i / 32], 1u << 31 - i % 32);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint word = 0; word * 32 < (column < inner ? count : 0); ++word) {
      for (uint left = marks[word]; left != 0; left ^= 1u << 31 - clz(left)) {
        const long row = first + word * 32 + clz(left);
        const index_t chosen = PLACE(2, 0) + (index_t)(INDEX_OF(row, false) * step);
        COMBINE_INTO(ELEMENT(VALUES, , buffer2, chosen), ELEMENT(VALUES, , buffer1, PLACE(1, row)));
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
}
#endif
