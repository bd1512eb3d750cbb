// How the tensor-core Gemm kernels fetch an im2col operand. Follows gemm/tiled.cl.

// Starts copying IM2COL_RUN elements, or zeros if `at` is negative, to a shared_address(). They
// pass through the first-level cache, where the next tap finds most of them.
INLINE void start_copy(uint to, const __global bits* images, int at) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
               :
               : "r"(to), "l"(images + (uint)max(at, 0)), "n"(IM2COL_RUN * IN_BYTES),
                 "r"(at < 0 ? 0 : IM2COL_RUN * IN_BYTES)
               : "memory");
}
