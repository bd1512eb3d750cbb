// Hopper's warpgroup matrix multiplication: four warps multiply 64 rows of A by n rows of B, over
// 32 bytes of k, into n / 2 sums each. Follows hopper.cl, in whose boxes the operands lie.
//
// Parameters: the instruction lists every sum, once by name and once as an operand. So for each n
// in use, NAMES_n is "%0, %1, ...", and SUMS_n(use, sums) is use(sums[0]), use(sums[1]), ...

#define WGMMA_M 64
#define WGMMA_K_BYTES 32

// Describes the slice-th 32 bytes of k of an operand held in boxes.
//   K-major:  a box row is one m or n, and boxes adjoin. A slice is 32 bytes along the rows.
//   MN-major: a box row is one k, and the next 64 of m or n are `box_step` on. A slice is 16 rows.
// This is the descriptor's lower word, to which a number of chunks can be added.
INLINE uint wgmma_descriptor(uint boxes, uint box_step, bool k_major, int slice) {
  const uint along = slice * (k_major ? WGMMA_K_BYTES : WGMMA_K_BYTES / IN_BYTES * ROW_BYTES);
  const uint leading = k_major ? CHUNK_BYTES : box_step;
  return boxes / CHUNK_BYTES + (along / CHUNK_BYTES | leading / CHUNK_BYTES << 16);
}

// The upper word has the step to the next eight rows, and asks for the swizzle of 128 bytes.
#define UPPER_WORD (SWIZZLE_BYTES / CHUNK_BYTES | 1 << 30)

#if IN_BYTES == 2
#define WGMMA_K_AND_TYPES "k16.f32." IN_NAME "." IN_NAME
#define WGMMA_TRANSPOSES ", %[transpose_a], %[transpose_b]"
#else  // It transposes 16-bit types only.
#define WGMMA_K_AND_TYPES "k8.f32.tf32.tf32"
#define WGMMA_TRANSPOSES ""
#endif

// The predicate asks for the addition, and the two 1s are the signs of A and B.
#define WGMMA_TEXT(n, first, a, transposes)                                     \
  SM90A "{ .reg .pred p; .reg .b64 a, b; setp.ne.u32 p, %[addition], 0; " first \
        "mov.b64 b, {%[right], %[upper]}; "                                     \
        "wgmma.mma_async.sync.aligned.m64n%[width]" WGMMA_K_AND_TYPES           \
        " {" JOIN(NAMES_, n) "}, " a ", b, p, 1, 1" transposes "; }"
#define USE_IF_ADDING_true "+f"
#define USE_IF_ADDING_false "=f"

// Starts sums = a * b, or with `adds` sums += a * b, of two descriptors.
#define WGMMA(n, sums, adds, a, a_k_major, b, b_k_major)                                 \
  asm volatile(WGMMA_TEXT(n, "mov.b64 a, {%[left], %[upper]}; ", "a", WGMMA_TRANSPOSES)  \
               : JOIN(SUMS_, n)(USE_IF_ADDING_##adds, sums)                              \
               : [left] "r"(a), [right] "r"(b), [upper] "n"(UPPER_WORD), [width] "n"(n), \
                 [addition] "n"((int)adds), [transpose_a] "n"(!(a_k_major)),             \
                 [transpose_b] "n"(!(b_k_major))                                         \
               : "memory")

// The same with a fragment of A, of a 16-bit type, from registers.
#define WGMMA_FROM_REGISTERS(n, sums, adds, a, b, b_k_major)                         \
  asm volatile(WGMMA_TEXT(n, "", "{%[a0], %[a1], %[a2], %[a3]}", ", %[transpose_b]") \
               : JOIN(SUMS_, n)(USE_IF_ADDING_##adds, sums)                          \
               : [a0] "r"((a).x), [a1] "r"((a).y), [a2] "r"((a).z), [a3] "r"((a).w), \
                 [right] "r"(b), [upper] "n"(UPPER_WORD), [width] "n"(n),            \
                 [addition] "n"((int)adds), [transpose_b] "n"(!(b_k_major))          \
               : "memory")

// Keeps the compiler from moving work on these registers past here: they must have their values
// before a group begins, and must not be read until it has ended.
#define SETTLE_SUMS(n, sums) asm volatile("" : JOIN(SUMS_, n)("+f", sums))

INLINE void wgmma_begin_group(void) {
  asm volatile(SM90A "wgmma.fence.sync.aligned;" : : : "memory");
}

INLINE void wgmma_end_group(void) {
  asm volatile(SM90A "wgmma.commit_group.sync.aligned;" : : : "memory");
}

INLINE void wgmma_wait_for_all_but_last(void) {
  asm volatile(SM90A "wgmma.wait_group.sync.aligned 1;" : : : "memory");
}

INLINE void wgmma_wait_for_all(void) {
  asm volatile(SM90A "wgmma.wait_group.sync.aligned 0;" : : : "memory");
}
