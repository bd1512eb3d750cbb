// Loads a chunk of an operand: four elements that are adjacent in memory. Follows gemm/tiled.cl.

typedef JOIN(JOIN(bits_, IN), 4) bits4;

// Past the end of k it is zeros. Past `size` it repeats the last, which feeds no stored sum.
INLINE bits4 fetch(const __global bits* matrix, uint pitch, int i, int size, int p, int end,
                   bool k_major, bool aligned) {
  if (aligned) {
    const uint at = k_major ? min(i, size - 1) * pitch + p : p * pitch + min(i, size - 4);
    return p < end ? *(const __global bits4*)(matrix + at) : (bits4)0;
  }
  bits chunk[4];
#pragma unroll
  for (int e = 0; e < 4; ++e) {
    const uint at = k_major ? min(i, size - 1) * pitch + p + e : p * pitch + min(i + e, size - 1);
    chunk[e] = (k_major ? p + e : p) < end ? matrix[at] : 0;
  }
  return (bits4)(chunk[0], chunk[1], chunk[2], chunk[3]);
}

INLINE bits4 fetch_found(const __global bits* images, int at) {
  return at >= 0 ? *(const __global bits4*)(images + (uint)at) : (bits4)0;
}

// For a kernel that has moved `a` and `b` on to its batch. The chunk starts `at` (i, p).
#if A_IS_IM2COL
#define FETCH_A(at, end) fetch_found(a, find_im2col(im2col, sizes, at.x, at.y, end))
#else
#define FETCH_A(at, end) fetch(a, a_layout.pitch, at.x, sizes.m, at.y, end, A_K_MAJOR, A_RUN == 4)
#endif
#if B_IS_IM2COL
#define FETCH_B(at, end) fetch_found(b, find_im2col(im2col, sizes, at.x, at.y, end))
#else
#define FETCH_B(at, end) fetch(b, b_layout.pitch, at.x, sizes.n, at.y, end, B_K_MAJOR, B_RUN == 4)
#endif
