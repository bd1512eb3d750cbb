// For kernels in which `lanes` neighbouring work-items share a row. Follows programs/storage.cl.
// The work-group's size and `lanes` are powers of two, at most MAX_GROUP_SIZE.

#define SUM_OF_FOUR(v) ((v.s0 + v.s1) + (v.s2 + v.s3))

// Of a vector of WIDTH.
#if WIDTH == 1
#define LARGEST_OF(v) (v)
#define SUM_OF(v) (v)
#else
#define LARGEST_OF(v) fmax(fmax(v.s0, v.s1), fmax(v.s2, v.s3))
#define SUM_OF SUM_OF_FOUR
#endif

INLINE uint lane_of(uint lanes) { return (uint)get_local_id(0) & (lanes - 1); }

INLINE long row_of(uint lanes) {
  return get_group_id(0) * ((uint)get_local_size(0) / lanes) + (uint)get_local_id(0) / lanes;
}

// Gives every lane of a row the largest, or the sum, of their values. The largest ignores a NaN.
INLINE real combine_lanes(real value, bool largest, uint lanes, __local real* shared) {
  const uint item = get_local_id(0);
  uint apart = lanes / 2;
#if WRITES_PTX
  const uint in_a_warp = sizeof(real) == sizeof(uint) && get_local_size(0) >= 32 ? 16 : 0;
#else
  const uint in_a_warp = 0;
#endif
  for (; apart > in_a_warp; apart /= 2) {
    shared[item] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    value = largest ? fmax(value, shared[item ^ apart]) : value + shared[item ^ apart];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
#if WRITES_PTX
  for (; apart > 0; apart /= 2) {
    float other = value;
    asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+f"(other) : "r"(apart));
    value = largest ? fmax(value, (real)other) : value + other;
  }
#endif
  return value;
}
