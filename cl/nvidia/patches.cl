// How the tensor-core Gemm kernels hand their sums to the epilogue. Follows gemm/tiled.cl and
// warps.cl.
//
// A warp's sums are fragments of 16 rows by 8 columns, of which lane 4g + t has columns 2t and
// 2t + 1 in rows g and g + 8. Stored from there, they would fill no sector of memory. So a row of
// fragments goes through a patch of local memory, from which neighbours take adjacent pieces.
//
// Parameters: PATCH_COLUMNS is 16, 32 or 64, and with ROUNDS_EARLY the last.

#define PATCH_ROWS 16
#define PATCH_SIZE (PATCH_ROWS * PATCH_COLUMNS)
#define PIECES_PER_LANE (PATCH_SIZE / PIECE / WARP_SIZE)

#if ROUNDS_EARLY
typedef bits Patched;
#define PIECE_IN(place) UNPACK(IN, REAL, VEC, *(__local JOIN(JOIN(bits_, IN), VEC)*)(place))
#else
typedef real Patched;
#define PIECE_IN(place) (*(__local Piece*)(place))
#endif

// Runs of eight columns change places from row to row, which spreads the stores over the banks.
INLINE __local Patched* in_patch(__local Patched* patch, uint row, uint column) {
  const uint span = ROUNDS_EARLY ? PATCH_COLUMNS : min(PATCH_COLUMNS, 32);
  return patch + row * PATCH_COLUMNS + (column ^ row * 8 % span);
}

// Declares where the lane's piece number `which` lies in a patch, and where it belongs.
#define PLACE_PIECE(which, top, left)                                                        \
  const uint down =                                                                          \
      (which) * (WARP_SIZE * PIECE) / PATCH_COLUMNS + lane_number() * PIECE / PATCH_COLUMNS; \
  const uint across = ((which)*WARP_SIZE + lane_number()) * PIECE % PATCH_COLUMNS;           \
  const int row = top + down;                                                                \
  const int column = left + across

// A piece outside C is computed from the last one inside, and dropped.
#define LOCATE_PIECE    \
  index_t at[OPERANDS]; \
  locate_in_c(arguments, share.batch, min(row, sizes.m - 1), min(column, sizes.n - PIECE), at)

// The last patch may reach past the tile.
#define IS_IN_TILE (TILE_N % PATCH_COLUMNS == 0 || column - share.left < TILE_N)
#define IS_IN_C (row < sizes.m && column < sizes.n && IS_IN_TILE)

#if !ROUNDS_EARLY
INLINE void put_fragment(__local real* patch, int which, real4 sums) {
  const uint row = lane_number() / 4, column = which * 8 + lane_number() % 4 * 2;
  *(__local JOIN(REAL, 2)*)in_patch(patch, row, column) = sums.lo;
  *(__local JOIN(REAL, 2)*)in_patch(patch, row + 8, column) = sums.hi;
}

#if SPLITS
#define DELIVER_AROUND(which, others)                            \
  {                                                              \
    PLACE_PIECE(which, top, left);                               \
    const Piece piece = PIECE_IN(in_patch(patch, down, across)); \
    if (IS_IN_TILE) DELIVER(row, column, piece);                 \
    others                                                       \
  }
#else
// Nested, these put the loads of several pieces ahead of every store, so that their latencies
// overlap.
#define DELIVER_AROUND(which, others)                                          \
  {                                                                            \
    PLACE_PIECE(which, top, left);                                             \
    LOCATE_PIECE;                                                              \
    const Piece accumulator = PIECE_IN(in_patch(patch, down, across)) * alpha; \
    COMPUTE                                                                    \
    others;                                                                    \
    if (IS_IN_C) {                                                             \
      STORE_OUTPUTS                                                            \
    }                                                                          \
  }
#endif

#define DELIVER_FOUR(i) \
  DELIVER_AROUND(i, DELIVER_AROUND(i + 1, DELIVER_AROUND(i + 2, DELIVER_AROUND(i + 3, ))))

// The patch's first element is (top, left) of C. Afterwards it may be filled again.
INLINE void deliver_patch(EPILOGUE_PARAMETERS, Share share, __local Patched* patch, int top,
                          int left) {
  warp_barrier();
#if PIECES_PER_LANE == 2
  DELIVER_AROUND(0, DELIVER_AROUND(1, ))
#else
#pragma unroll 1
  for (int i = 0; i < PIECES_PER_LANE; i += 4) DELIVER_FOUR(i)
#endif
  warp_barrier();
}

#define DELIVER_PATCH(patch, top, left) deliver_patch(EPILOGUE_NAMES, share, patch, top, left)
#endif
