// How the tensor-core products fetch an operand that is unfolded. Follows gemm/tiled.cl.

// Starts copying UNFOLDED_RUN elements, or zeros if `at` is negative, to a shared_address(). They
// pass through the first-level cache, where the next tap finds most of them.
INLINE void start_copy(uint to, const __global bits* images, int at) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
               :
               : "r"(to), "l"(images + (uint)max(at, 0)), "n"(UNFOLDED_RUN * IN_BYTES),
                 "r"(at < 0 ? 0 : UNFOLDED_RUN * IN_BYTES)
               : "memory");
}
