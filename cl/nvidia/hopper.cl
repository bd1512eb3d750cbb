// Hopper's asynchronous machinery as OpenCL C functions: mbarriers, the tensor memory accelerator
// (TMA) and warpgroup matrix multiplication (wgmma). Arguments of type uint that name local memory
// are shared_address() values.

// No build option selects sm_90a, so instructions that need it pass through the compiler as PTX
// comments, and the host uncomments them (RetargetToSm90a). One prefix covers one line.
#define SM90A "//sm90a "

#define WARPGROUP_SIZE 128

// ---- mbarriers: a phase ends when all arrivals, and all expected bytes, have come ----

// A protocol bug then ends in a launch error instead of a hung card.
#define MAX_WAIT_TRIES (1 << 20)

INLINE void mbarrier_init(uint mbarrier, uint arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
               :
               : "r"(mbarrier), "r"(arrivals)
               : "memory");
}

INLINE void mbarrier_arrive(uint mbarrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" : : "r"(mbarrier) : "memory");
}

INLINE void mbarrier_arrive_expecting(uint mbarrier, uint bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :
               : "r"(mbarrier), "r"(bytes)
               : "memory");
}

// Waits for the end of the phase with this parity. On a new mbarrier, parity 1 has already ended.
INLINE void mbarrier_wait(uint mbarrier, uint parity) {
  for (uint tries = 0;; ++tries) {
    uint ended;
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; "
        "selp.u32 %0, 1, 0, p; }"
        : "=r"(ended)
        : "r"(mbarrier), "r"(parity)
        : "memory");
    if (ended) return;
    if (tries == MAX_WAIT_TRIES) asm volatile("trap;");
  }
}

// barrier() for one warpgroup. Hardware barrier 0 belongs to barrier() itself.
INLINE void warpgroup_barrier(uint warpgroup) {
  asm volatile("bar.sync %0, %1;" : : "r"(warpgroup + 1), "n"(WARPGROUP_SIZE) : "memory");
}

// ---- TMA: one thread moves a box between a matrix and local memory ----

// Every box is 64 swizzled rows of ROW_BYTES, and must start on a 1024-byte boundary.
#define BOX_ROWS 64
#define BOX_BYTES (BOX_ROWS * ROW_BYTES)
#define SWIZZLE_BYTES (SWIZZLE_ROWS * ROW_BYTES)

typedef struct __attribute__((aligned(128))) {
  ulong opaque[16];
} TensorMap;

// Encodings from the PTX manual's table for tensormap.replace.
#define MAP_TYPE_F32 7
#define MAP_TYPE_HALF (IS_F16 ? 6 : 10)
#define MAP_TYPE_TF32 11  // f32 in memory, rounded on load; wgmma by itself would truncate
#define MAP_SWIZZLE_128_BYTES 3

#define SET_FIELD(map, field, operands, value)                              \
  asm volatile(SM90A "tensormap.replace.tile." field " [%0], " operands ";" \
               :                                                            \
               : "l"(map), value                                            \
               : "memory")

// Stands in for cuTensorMapEncodeTiled. Fields left at zero mean: no interleave, zero fill.
INLINE void encode_map(__global TensorMap* map, const __global void* matrix, int type, int rows,
                       int columns, int pitch) {
  for (int i = 0; i < sizeof(TensorMap) / sizeof(ulong); ++i) map->opaque[i] = 0;
  SET_FIELD(map, "global_address.global.b1024.b64", "%1", "l"(matrix));
  SET_FIELD(map, "rank.global.b1024.b32", "%1", "n"(2 - 1));  // dimensions minus one
  SET_FIELD(map, "global_dim.global.b1024.b32", "0, %1", "r"(columns));
  SET_FIELD(map, "global_dim.global.b1024.b32", "1, %1", "r"(rows));
  SET_FIELD(map, "global_stride.global.b1024.b64", "0, %1", "l"((ulong)pitch * type));
  SET_FIELD(map, "box_dim.global.b1024.b32", "0, %1", "r"(ROW_BYTES / type));
  SET_FIELD(map, "box_dim.global.b1024.b32", "1, %1", "r"(BOX_ROWS));
  SET_FIELD(map, "element_stride.global.b1024.b32", "0, %1", "r"(1));
  SET_FIELD(map, "element_stride.global.b1024.b32", "1, %1", "r"(1));
  SET_FIELD(map, "swizzle_mode.global.b1024.b32", "%1", "n"(MAP_SWIZZLE_128_BYTES));
}

// A macro, because the instruction takes the element type only as an immediate.
#define SET_MAP_TYPE(map, code) SET_FIELD(map, "elemtype.global.b1024.b32", "%1", "n"(code))

// TMA reads maps through a cache of its own: the writer releases, and each user acquires.
INLINE void release_maps(void) {
  asm volatile("fence.proxy.tensormap::generic.release.gpu;" : : : "memory");
}

INLINE void acquire_map(const __global TensorMap* map) {
  asm volatile(
      "{ .reg .b64 map; cvta.global.u64 map, %0; "
      "fence.proxy.tensormap::generic.acquire.gpu [map], 128; }"
      :
      : "l"(map)
      : "memory");
}

// Makes this thread's ordinary writes to local memory visible to TMA and wgmma.
INLINE void fence_async_proxy(void) {
  asm volatile("fence.proxy.async.shared::cta;" : : : "memory");
}

// `at` is (column, row). Elements outside the matrix arrive as zeros, and count as bytes too.
INLINE void tma_load(uint box, const __global TensorMap* map, int2 at, uint mbarrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3}], [%4];"
      :
      : "r"(box), "l"(map), "r"(at.x), "r"(at.y), "r"(mbarrier)
      : "memory");
}

// Clips rows exactly, but columns only to whole 16-byte chunks: it can write past a row's end.
INLINE void tma_store(uint box, const __global TensorMap* map, int2 at) {
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%1, {%2, %3}], [%0]; "
      "cp.async.bulk.commit_group;"
      :
      : "r"(box), "l"(map), "r"(at.x), "r"(at.y)
      : "memory");
}

// Waits until this thread's stores have read their boxes.
INLINE void tma_wait_for_stores(void) {
  asm volatile("cp.async.bulk.wait_group.read 0;" : : : "memory");
}

// ---- wgmma: four warps multiply 64 rows of A by TILE_N rows of B, over 32 bytes of k ----

#define WGMMA_M 64
#define WGMMA_K_BYTES 32
#define SUMS (WGMMA_M * TILE_N / WARPGROUP_SIZE)  // accumulators per thread

// Describes the slice-th 32 bytes of k of an operand held in consecutive boxes.
//   K-major:  a box row is one m or n. A slice is 32 bytes along the rows; `leading` is unused.
//   MN-major: a box row is one k. A slice is 16 rows; `leading` leads to the next 64 of m or n.
INLINE ulong wgmma_descriptor(uint boxes, bool k_major, int slice) {
  const ulong address = boxes + slice * (k_major ? WGMMA_K_BYTES : WGMMA_K_BYTES / IN * ROW_BYTES);
  const ulong leading = k_major ? CHUNK_BYTES : BOX_BYTES;
  const ulong stride = SWIZZLE_BYTES;  // to the next eight rows
  const ulong swizzle_128_bytes = 1;
  return address / CHUNK_BYTES | leading / CHUNK_BYTES << 16 | stride / CHUNK_BYTES << 32 |
         swizzle_128_bytes << 62;
}

// The instruction lists every accumulator, once as an operand and once by name: "%0, %1, ...".
#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define SUMS_64(i) SUMS_16(i), SUMS_16(i + 16), SUMS_16(i + 32), SUMS_16(i + 48)
#define NAMES_10(tens)                                            \
  ", %" #tens "0, %" #tens "1, %" #tens "2, %" #tens "3, %" #tens \
  "4"                                                             \
  ", %" #tens "5, %" #tens "6, %" #tens "7, %" #tens "8, %" #tens "9"
#define NAMES_0_TO_59                                                                      \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9" NAMES_10(1) NAMES_10(2) NAMES_10(3) NAMES_10(4) \
      NAMES_10(5)

#if TILE_N == 256
#define SUM_OPERANDS SUMS_64(0), SUMS_64(64)
#define SUM_NAMES                                                            \
  NAMES_0_TO_59 NAMES_10(6) NAMES_10(7) NAMES_10(8) NAMES_10(9) NAMES_10(10) \
      NAMES_10(11) ", %120, %121, %122, %123, %124, %125, %126, %127"
#elif TILE_N == 128
#define SUM_OPERANDS SUMS_64(0)
#define SUM_NAMES NAMES_0_TO_59 ", %60, %61, %62, %63"
#endif

#if IS_F16
#define HALF_NAME "f16"
#else
#define HALF_NAME "bf16"
#endif

#if IN == HALF
#define WGMMA_K_AND_TYPES "k16.f32." HALF_NAME "." HALF_NAME
#define WGMMA_TRANSPOSES ", %[transpose_a], %[transpose_b]"
#elif A_K_MAJOR && B_K_MAJOR
#define WGMMA_K_AND_TYPES "k8.f32.tf32.tf32"
#define WGMMA_TRANSPOSES ""
#else
#error "wgmma transposes 16-bit types only"
#endif

// Starts sums = a * b + (accumulate ? sums : 0). The two 1s are the signs of A and B.
INLINE void wgmma(float sums[SUMS], ulong a, ulong b, uint accumulate) {
  asm volatile(SM90A
               "{ .reg .pred p; setp.ne.u32 p, %[accumulate], 0; "
               "wgmma.mma_async.sync.aligned.m64n%[n]" WGMMA_K_AND_TYPES " {" SUM_NAMES
               "}, %[a], %[b], p, 1, 1" WGMMA_TRANSPOSES "; }"
               : SUM_OPERANDS
               : [a] "l"(a), [b] "l"(b), [accumulate] "r"(accumulate), [n] "n"(TILE_N),
                 [transpose_a] "n"(!A_K_MAJOR), [transpose_b] "n"(!B_K_MAJOR)
               : "memory");
}

INLINE void wgmma_begin_group(void) {
  asm volatile(SM90A "wgmma.fence.sync.aligned;" : : : "memory");
}

INLINE void wgmma_end_group(void) {
  asm volatile(SM90A "wgmma.commit_group.sync.aligned;" : : : "memory");
}

INLINE void wgmma_wait_for_all_but_last(void) {
  asm volatile(SM90A "wgmma.wait_group.sync.aligned 1;" : : : "memory");
}

// Naming the accumulators stops the compiler from reading them ahead of the wait.
INLINE void wgmma_wait_for_all(float sums[SUMS]) {
  asm volatile(SM90A "wgmma.wait_group.sync.aligned 0;" : SUM_OPERANDS : : "memory");
}
