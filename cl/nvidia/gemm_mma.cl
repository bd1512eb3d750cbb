// Gemm on tensor cores through mma.sync, from Ampere on. Follows mma.cl, patches.cl and
// gemm/tiled.cl, which has the layout and most parameters.
//
// Layout: a ring of STAGES slices in local memory, which cp.async fills in chunks of 16 bytes. A
// slice lies as its operand does, with each line padded so that a fragment covers all the banks.
//
// Work split: a warp holds EACH_M by EACH_N sums, as fragments. Both are multiples of 16, and
// EACH_N is the width of a patch.

#define WARPS_N (TILE_N / EACH_N)
#define ITEMS (TILE_M / EACH_M * WARPS_N * WARP_SIZE)
#define FRAGMENTS_M (EACH_M / 16)
#define FRAGMENTS_N (EACH_N / 8)
#define FRAGMENT_K (IN_BYTES == 2 ? 16 : 8)
#define CHUNK (16 / IN_BYTES)

// In elements.
#define PADDING(k_major) (IN_BYTES == 2 ? 8 : IN_BYTES == 4 && !(k_major) ? 8 : 4)
#define PITCH(tile, k_major) (((k_major) ? TILE_K : (tile)) + PADDING(k_major))
#define A_SLICE ((A_K_MAJOR ? TILE_M : TILE_K) * PITCH(TILE_M, A_K_MAJOR))
#define B_SLICE ((B_K_MAJOR ? TILE_N : TILE_K) * PITCH(TILE_N, B_K_MAJOR))

// Starts copying a slice, with zeros for what lies outside the matrix or past the end of k, `width`
// elements at a time.
INLINE void copy_slice(__local bits* slice, int tile, const __global bits* matrix, uint pitch,
                       int first, int size, int first_p, int end, bool k_major, int width) {
  const int per_line = (k_major ? TILE_K : tile) / width;
#pragma unroll 8
  for (int done = 0; done < tile * TILE_K / width; done += ITEMS) {
    const uint piece = (uint)get_local_id(0) + done;
    const int line = piece / per_line, along = piece % per_line * width;
    const int i = first + (k_major ? line : along), p = first_p + (k_major ? along : line);
    const int valid = i >= size || p >= end ? 0 : min(width, k_major ? end - p : size - i);
    const __global bits* from = matrix + (valid == 0 ? 0 : k_major ? i * pitch + p : p * pitch + i);
    __local bits* to = slice + line * PITCH(tile, k_major) + along;
    if (width == CHUNK) {
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                   :
                   : "r"(shared_address(to)), "l"(from), "r"(valid * IN_BYTES)
                   : "memory");
    } else if (width * IN_BYTES > 2) {
      asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
                   :
                   : "r"(shared_address(to)), "l"(from), "n"(IN_BYTES > 2 ? IN_BYTES : 4),
                     "r"(valid * IN_BYTES)
                   : "memory");
    } else {
      *to = valid > 0 ? *from : 0;
    }
  }
}

#if HAS_IM2COL
// The same for the im2col operand, whose lines are pixels.
INLINE void copy_im2col_slice(__local bits* slice, int tile, const __global bits* images,
                              Im2col im2col, Sizes sizes, int first, int first_p, int end) {
  const uint per_line = (A_IS_IM2COL ? TILE_K : tile) / IM2COL_RUN, item = get_local_id(0);
#pragma unroll
  for (uint done = 0; done < tile * TILE_K / IM2COL_RUN; done += ITEMS) {
    // Written so that the compiler sees when `along` stays the same.
    const int line = (item + done) / per_line;
    const int along = (item + done % per_line) % per_line * IM2COL_RUN;
    start_copy(shared_address(slice + line * PITCH(tile, A_IS_IM2COL) + along), images,
               find_im2col(im2col, sizes, first + (A_IS_IM2COL ? line : along),
                           first_p + (A_IS_IM2COL ? along : line), end));
  }
}
#endif

// load_square gives a lane its part of 16 rows from `i` on by FRAGMENT_K from `p` on, in four
// registers: the two halves of the rows by the two halves of k. For A the rows' half changes first,
// and for B that of k, so that each instruction's operand is consecutive registers.
#if IN_BYTES == 2

#define ONES ((Half)(PACK(IN, float, , 1.0f) * 0x10001u))

INLINE Square load_square(const __local bits* slice, int pitch, int i, int p, bool k_major,
                          bool is_a) {
  const uint lane = lane_number();
  i += (is_a ? lane / 8 % 2 : lane / 16) * 8;
  p += (is_a ? lane / 16 : lane / 8 % 2) * 8;
  return load_quarters(
      shared_address(slice + (k_major ? (i + lane % 8) * pitch + p : (p + lane % 8) * pitch + i)),
      !k_major);
}

#else

#if IN_BYTES == 4
#define ONES ((Half)as_uint(1.0f))

// The instruction by itself would truncate.
INLINE uint operand_of(float value) {
  uint rounded;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(value));
  return rounded;
}
#else
#define ONES ((Half)1)
#define operand_of(value) (value)
#endif

INLINE Square load_square(const __local bits* slice, int pitch, int i, int p, bool k_major,
                          bool is_a) {
  const uint lane = lane_number();
  const int i_step = k_major ? pitch : 1, p_step = k_major ? 1 : pitch;
  slice += (i + lane / 4) * i_step + (p + lane % 4) * p_step;
  const int first = is_a ? 8 * i_step : 4 * p_step, second = is_a ? 4 * p_step : 8 * i_step;
  return (Square)(operand_of(slice[0]), operand_of(slice[first]), operand_of(slice[second]),
                  operand_of(slice[first + second]));
}

#endif

__kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void gemm(GEMM_PARAMETERS) {
  // May be more than the 48 KB that the driver reports: allowed for a static variable only.
  __local bits ring[STAGES][A_SLICE + B_SLICE] __attribute__((aligned(128)));

  const Share share = share_of(sizes, group_number(ITEMS));
  a += a_layout.offset + share.batch * a_layout.batch_step;
  b += b_layout.offset + share.batch * b_layout.batch_step;
  const uint lane = lane_number(), warp = (uint)get_local_id(0) / WARP_SIZE;
  const int warp_row = warp / WARPS_N * EACH_M, warp_column = warp % WARPS_N * EACH_N;
  const bool sums_rows = share.left + warp_column == 0;

  // The last of each row is the product with a column of ones.
  real4 sums[FRAGMENTS_M][FRAGMENTS_N + 1];
#pragma unroll
  for (int i = 0; i < FRAGMENTS_M * (FRAGMENTS_N + 1); ++i)
    sums[i % FRAGMENTS_M][i / FRAGMENTS_M] = 0;

  // Copies run STAGES - 1 steps ahead; the negative steps only fill the ring.
  const int steps = (share.end - share.begin + TILE_K - 1) / TILE_K;
  for (int step = 1 - STAGES; step < steps; ++step) {
    // After the barrier this step's stage is complete, and the one before is free to refill.
    asm volatile("cp.async.wait_group %0;" : : "n"(STAGES - 2) : "memory");
    barrier(CLK_LOCAL_MEM_FENCE);
    if (step >= 0) {
      const __local bits* stage = ring[(uint)step % STAGES];
#pragma unroll
      for (int p = 0; p < TILE_K; p += FRAGMENT_K) {
        Square columns[FRAGMENTS_N / 2];
#pragma unroll
        for (int j = 0; j < FRAGMENTS_N / 2; ++j) {
          columns[j] = load_square(stage + A_SLICE, PITCH(TILE_N, B_K_MAJOR), warp_column + 16 * j,
                                   p, B_K_MAJOR, false);
        }
#pragma unroll
        for (int i = 0; i < FRAGMENTS_M; ++i) {
          const Square rows =
              load_square(stage, PITCH(TILE_M, A_K_MAJOR), warp_row + 16 * i, p, A_K_MAJOR, true);
#pragma unroll
          for (int j = 0; j < FRAGMENTS_N; ++j) {
            sums[i][j] = mma(rows, j % 2 == 0 ? columns[j / 2].lo : columns[j / 2].hi, sums[i][j]);
          }
#ifdef ROW_SUMS
          if (sums_rows) sums[i][FRAGMENTS_N] = mma(rows, ONES, sums[i][FRAGMENTS_N]);
#endif
        }
      }
    }
    const int ahead = step + STAGES - 1;
    if (ahead < steps) {
      __local bits* stage = ring[(uint)ahead % STAGES];
      const int p = share.begin + ahead * TILE_K;
#if A_IS_IM2COL
      copy_im2col_slice(stage, TILE_M, a, im2col, sizes, share.top, p, share.end);
#else
      copy_slice(stage, TILE_M, a, a_layout.pitch, share.top, sizes.m, p, share.end, A_K_MAJOR,
                 A_RUN);
#endif
#if B_IS_IM2COL
      copy_im2col_slice(stage + A_SLICE, TILE_N, b, im2col, sizes, share.left, p, share.end);
#else
      copy_slice(stage + A_SLICE, TILE_N, b, b_layout.pitch, share.left, sizes.n, p, share.end,
                 B_K_MAJOR, B_RUN);
#endif
    }
    // Even if it is empty, because wait_group counts groups.
    asm volatile("cp.async.commit_group;" : : : "memory");
  }

  barrier(CLK_LOCAL_MEM_FENCE);  // The ring is free for the patches.
  __local real* patch = (__local real*)ring + warp * PATCH_SIZE;
#pragma unroll
  for (int i = 0; i < FRAGMENTS_M; ++i) {
    const int top = share.top + warp_row + 16 * i;
#ifdef ROW_SUMS
    const real row_sum = lane % 2 != 0 ? sums[i][FRAGMENTS_N].z : sums[i][FRAGMENTS_N].x;
    const int row = top + lane / 4 + lane % 2 * 8;
    if (sums_rows && lane % 4 < 2) DELIVER_ROW_SUM(row, row_sum);
#endif
#pragma unroll
    for (int j = 0; j < FRAGMENTS_N; ++j) put_fragment(patch, j, sums[i][j]);
    DELIVER_PATCH(patch, top, share.left + warp_column);
  }
}
