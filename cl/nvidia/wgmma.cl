// Hopper's warpgroup matrix multiplication: four warps multiply 64 rows of A by TILE_N rows of B,
// over 32 bytes of k. Follows hopper.cl, in whose boxes the operands lie.
//
// Parameters: IN_NAME, PTX's name for the operands' type. TILE_N, A_K_MAJOR and B_K_MAJOR, as in
// gemm/tiled.cl.

#define WARPGROUP_SIZE 128
#define WGMMA_M 64
#define WGMMA_K_BYTES 32
#define SUMS (WGMMA_M * TILE_N / WARPGROUP_SIZE)  // accumulators per thread

// Describes the slice-th 32 bytes of k of an operand held in consecutive boxes.
//   K-major:  a box row is one m or n. A slice is 32 bytes along the rows; `leading` is unused.
//   MN-major: a box row is one k. A slice is 16 rows; `leading` leads to the next 64 of m or n.
INLINE ulong wgmma_descriptor(uint boxes, bool k_major, int slice) {
  const ulong address =
      boxes + slice * (k_major ? WGMMA_K_BYTES : WGMMA_K_BYTES / IN_BYTES * ROW_BYTES);
  const ulong leading = k_major ? CHUNK_BYTES : BOX_BYTES;
  const ulong stride = SWIZZLE_BYTES;  // to the next eight rows
  const ulong swizzle_128_bytes = 1;
  return address / CHUNK_BYTES | leading / CHUNK_BYTES << 16 | stride / CHUNK_BYTES << 32 |
         swizzle_128_bytes << 62;
}

// The instruction lists every accumulator, once as an operand and once by name: "%0, %1, ...".
#define FOUR_AS(use, sums, i) use(sums[i]), use(sums[i + 1]), use(sums[i + 2]), use(sums[i + 3])
#define SIXTEEN_AS(use, sums, i)                                               \
  FOUR_AS(use, sums, i), FOUR_AS(use, sums, i + 4), FOUR_AS(use, sums, i + 8), \
      FOUR_AS(use, sums, i + 12)
#define SUMS_16(i) SIXTEEN_AS("+f", sums, i)
#define SUMS_64(i) SUMS_16(i), SUMS_16(i + 16), SUMS_16(i + 32), SUMS_16(i + 48)
#define NAMES_10(tens)                                            \
  ", %" #tens "0, %" #tens "1, %" #tens "2, %" #tens "3, %" #tens \
  "4"                                                             \
  ", %" #tens "5, %" #tens "6, %" #tens "7, %" #tens "8, %" #tens "9"
#define NAMES_0_TO_29 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9" NAMES_10(1) NAMES_10(2)
#define NAMES_0_TO_59 NAMES_0_TO_29 NAMES_10(3) NAMES_10(4) NAMES_10(5)

#if TILE_N == 256
#define SUM_OPERANDS SUMS_64(0), SUMS_64(64)
#define SUM_NAMES                                                            \
  NAMES_0_TO_59 NAMES_10(6) NAMES_10(7) NAMES_10(8) NAMES_10(9) NAMES_10(10) \
      NAMES_10(11) ", %120, %121, %122, %123, %124, %125, %126, %127"
#elif TILE_N == 192
#define SUM_OPERANDS SUMS_64(0), SUMS_16(64), SUMS_16(80)
#define SUM_NAMES NAMES_0_TO_59 NAMES_10(6) NAMES_10(7) NAMES_10(8) ", %90, %91, %92, %93, %94, %95"
#elif TILE_N == 128
#define SUM_OPERANDS SUMS_64(0)
#define SUM_NAMES NAMES_0_TO_59 ", %60, %61, %62, %63"
#elif TILE_N == 64
#define SUM_OPERANDS SUMS_16(0), SUMS_16(16)
#define SUM_NAMES NAMES_0_TO_29 ", %30, %31"
#endif

#if IN_BYTES == 2
#define WGMMA_K_AND_TYPES "k16.f32." IN_NAME "." IN_NAME
#define WGMMA_TRANSPOSES ", %[transpose_a], %[transpose_b]"
#elif A_K_MAJOR && B_K_MAJOR
#define WGMMA_K_AND_TYPES "k8.f32.tf32.tf32"
#define WGMMA_TRANSPOSES ""
#else
#error "wgmma transposes 16-bit types only"
#endif

// Starts sums += a * b. The predicate asks for the addition, and the two 1s are the signs of A and
// B.
INLINE void wgmma(float sums[SUMS], ulong a, ulong b) {
  asm volatile(SM90A
               "{ .reg .pred p; setp.ne.u32 p, 1, 0; "
               "wgmma.mma_async.sync.aligned.m64n%[n]" WGMMA_K_AND_TYPES " {" SUM_NAMES
               "}, %[a], %[b], p, 1, 1" WGMMA_TRANSPOSES "; }"
               : SUM_OPERANDS
               : [a] "l"(a), [b] "l"(b), [n] "n"(TILE_N), [transpose_a] "n"(!A_K_MAJOR),
                 [transpose_b] "n"(!B_K_MAJOR)
               : "memory");
}

// The same for eight rows of B, which are K-major.
INLINE void narrow_wgmma(float sums[4], ulong a, ulong b) {
  asm volatile(SM90A
               "{ .reg .pred p; setp.ne.u32 p, 1, 0; "
               "wgmma.mma_async.sync.aligned.m64n8" WGMMA_K_AND_TYPES
               " {%0, %1, %2, %3}, %[a], %[b], p, 1, 1" WGMMA_TRANSPOSES "; }"
               : FOUR_AS("+f", sums, 0)
               : [a] "l"(a), [b] "l"(b), [transpose_a] "n"(!A_K_MAJOR), [transpose_b] "n"(0)
               : "memory");
}

#if TILE_N == 64 && IN_BYTES == 2
// The same with a fragment of A from registers. `use` is "=f" unless it `adds`.
#define WGMMA_FROM_REGISTERS(use, sums, a, b, adds, transposes_b)                           \
  asm volatile(SM90A "{ .reg .pred p; setp.ne.u32 p, " #adds                                \
                     ", 0; "                                                                \
                     "wgmma.mma_async.sync.aligned.m64n64" WGMMA_K_AND_TYPES " {" SUM_NAMES \
                     "}, {%32, %33, %34, %35}, %36, p, 1, 1, " #transposes_b "; }"          \
               : SIXTEEN_AS(use, sums, 0), SIXTEEN_AS(use, sums, 16)                        \
               : "r"((a).x), "r"((a).y), "r"((a).z), "r"((a).w), "l"(b)                     \
               : "memory")

// Registers must have their values before a group begins. These keep the compiler from putting that
// work off.
INLINE void settle_sums(float sums[SUMS]) { asm volatile("" : SUM_OPERANDS); }

INLINE void settle_fragment(uint4* fragment) {
  uint x = fragment->x, y = fragment->y, z = fragment->z, w = fragment->w;
  asm volatile("" : "+r"(x), "+r"(y), "+r"(z), "+r"(w));
  *fragment = (uint4)(x, y, z, w);
}
#endif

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
