// What the work-items of one of NVIDIA's warps do together. Follows programs/storage.cl.
//
// Parameters: IN_BYTES, the size of the operands' elements. IN_NAME, PTX's name for their type.

#define WARP_SIZE 32

INLINE uint lane_number(void) { return (uint)get_local_id(0) % WARP_SIZE; }

// barrier() for one warp.
INLINE void warp_barrier(void) { asm volatile("bar.warp.sync -1;" : : : "memory"); }

// The value of the lane whose number differs in the bits of `flipped`.
INLINE uint exchange(uint value, uint flipped) {
  asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+r"(value) : "r"(flipped));
  return value;
}

// The 32-bit address that PTX's .shared instructions take.
INLINE uint shared_address(const __local void* pointer) { return (uint)(size_t)pointer; }

// OpenCL's prefetch() does nothing here.
INLINE void prefetch_line(const __global void* address) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
}

// For what is read once. It leaves the cache first, so that code and small tensors stay there.
INLINE ulong evicting_first(void) {
  ulong policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

INLINE uint4 load_once(const __global void* address) {
  uint x, y, z, w;
  asm volatile("ld.global.L1::no_allocate.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
               : "=r"(x), "=r"(y), "=r"(z), "=r"(w)
               : "l"(address), "l"(evicting_first()));
  return (uint4)(x, y, z, w);
}

// Loads four 8 by 8 quarters of 16-bit elements. Lanes 8q to 8q + 7 give the lines of quarter q.
INLINE uint4 load_quarters(uint line, bool transposes) {
  uint x, y, z, w;
  if (transposes) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x), "=r"(y), "=r"(z), "=r"(w)
                 : "r"(line)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x), "=r"(y), "=r"(z), "=r"(w)
                 : "r"(line)
                 : "memory");
  }
  return (uint4)(x, y, z, w);
}

#if IN_BYTES == 2
INLINE uint rounded_pair(float2 values) {
  uint pair;
  asm("cvt.rn." IN_NAME "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(values.y), "f"(values.x));
  return pair;
}
#endif
