// How the tensor-core Gemm kernels hand their sums to the epilogue. Follows gemm/tiled.cl.
//
// A warp's sums are fragments of 16 rows by 8 columns, of which lane 4g + t has columns 2t and
// 2t + 1 in rows g and g + 8. Stored from there, they would fill no sector of memory. So a row of
// fragments goes through a patch of local memory, from which neighbours take adjacent pieces.
//
// Parameters: PATCH_COLUMNS is 16, 32 or 64.

#define WARP_SIZE 32
#define PATCH_ROWS 16
#define PATCH_SIZE (PATCH_ROWS * PATCH_COLUMNS)
#define PIECES_PER_LANE (PATCH_SIZE / PIECE / WARP_SIZE)

INLINE uint lane_number(void) { return (uint)get_local_id(0) % WARP_SIZE; }

// barrier() for one warp.
INLINE void warp_barrier(void) { asm volatile("bar.warp.sync -1;" : : : "memory"); }

// Runs of eight columns change places from row to row, which spreads the stores over the banks.
INLINE __local real* in_patch(__local real* patch, uint row, uint column) {
  return patch + row * PATCH_COLUMNS + (column ^ row * 8 % min(PATCH_COLUMNS, 32));
}

INLINE void put_fragment(__local real* patch, int which, real4 sums) {
  const uint row = lane_number() / 4, column = which * 8 + lane_number() % 4 * 2;
  *(__local JOIN(REAL, 2)*)in_patch(patch, row, column) = sums.lo;
  *(__local JOIN(REAL, 2)*)in_patch(patch, row + 8, column) = sums.hi;
}

// Declares the lane's piece number `which` of the patch, and where it belongs.
#define TAKE_PIECE(which)                                                             \
  const uint taken = ((which)*WARP_SIZE + lane_number()) * PIECE;                     \
  const int row = top + taken / PATCH_COLUMNS, column = left + taken % PATCH_COLUMNS; \
  const Piece piece = *(__local Piece*)in_patch(patch, taken / PATCH_COLUMNS, taken % PATCH_COLUMNS)

#if SPLITS
#define DELIVER_AROUND(which, others) \
  {                                   \
    TAKE_PIECE(which);                \
    DELIVER(row, column, piece);      \
    others                            \
  }
#else
// Nested, these put the loads of several pieces ahead of every store, so that their latencies
// overlap. A piece outside C is computed from the last one inside, and dropped.
#define DELIVER_AROUND(which, others)                                                             \
  {                                                                                               \
    TAKE_PIECE(which);                                                                            \
    index_t at[OPERANDS];                                                                         \
    locate_in_c(arguments, share.batch, min(row, sizes.m - 1), min(column, sizes.n - PIECE), at); \
    const Piece accumulator = piece * alpha;                                                      \
    COMPUTE                                                                                       \
    others;                                                                                       \
    if (row < sizes.m && column < sizes.n) {                                                      \
      STORE_OUTPUTS                                                                               \
    }                                                                                             \
  }
#endif

// The patch's first element is (top, left) of C. Afterwards it may be filled again.
INLINE void deliver_patch(EPILOGUE_PARAMETERS, Share share, __local real* patch, int top,
                          int left) {
  warp_barrier();
#if PIECES_PER_LANE == 2
  DELIVER_AROUND(0, DELIVER_AROUND(1, ))
#else
#pragma unroll 1
  for (int i = 0; i < PIECES_PER_LANE; i += 4) {
    DELIVER_AROUND(i, DELIVER_AROUND(i + 1, DELIVER_AROUND(i + 2, DELIVER_AROUND(i + 3, ))))
  }
#endif
  warp_barrier();
}

#define DELIVER_PATCH(patch, top, left)                                                          \
  deliver_patch(BUFFER_NAMES arguments, sizes, alpha PARTIALS_NAME ROW_SUMS_NAMES, share, patch, \
                top, left)
