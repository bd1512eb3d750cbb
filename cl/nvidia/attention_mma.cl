// The building blocks of ops/attention.cl, which describes them, for 16-bit operands on tensor
// cores. Follows ops/attention_layout.cl, and either wgmma.cl, with a TILE_N of 64, or mma.cl.
//
// Layout: own rows and weights stay in registers, as fragments. Tiles take turns in two stages of
// local memory, which cp.async fills with the boxes of hopper.cl.
//
// Work split: a warp has 16 rows. Lane 4g + t has columns 2t and 2t + 1 of every eight, in rows g
// and g + 8.
//
// Parameters: ITEMS, a multiple of 128. USES_WGMMA, for which HEAD is whole boxes.

#define TILE_ROWS 64
#define OWN_ROWS (ITEMS / 2)
#define ROWS 2
#define SCORES (TILE_ROWS / 2)
#undef SUMS
#define SUMS (HEAD / 2)
#define RUN 2
#define RUN_FROM(sums, i) (float2)(sums[i], sums[i + 1])
#define ROW_OF(i) ((i) / 2 % 2)

#define BOX_COLUMNS 64
#define CHUNK_COLUMNS 8
#define BOXES ((HEAD + BOX_COLUMNS - 1) / BOX_COLUMNS)
#define SHARED_ALIGNMENT 1024

typedef struct {
  bits boxes[2][2][BOXES][TILE_ROWS][BOX_COLUMNS];  // By stage and matrix.
  Statistics statistics[2][TILE_ROWS];
} Shared;

// Pairs, numbered as sums are. Each four are the fragment that multiplies 16 columns.
typedef struct {
  uint pairs[SUMS / 2];
} Held;

INLINE uint lane(void) { return (uint)get_local_id(0) % 32; }
INLINE int own_row(int r) { return (uint)get_local_id(0) / 32 * 16 + lane() / 4 + 8 * r; }
INLINE int sum_column(int i) { return i / 4 * 8 + lane() % 4 * 2 + i % 2; }
#define score_column sum_column
#define statistics_of(shared, tile, query) (shared)->statistics[(tile).step % 2][query]

INLINE float two_to_the(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

INLINE void combine_rows(__local Shared* shared, float values[ROWS], bool largest) {
  FOR_EACH(i, 2 * ROWS) {
    float other;
    asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;"
                 : "=f"(other)
                 : "f"(values[i % ROWS]), "r"(1 + i / ROWS));
    values[i % ROWS] = largest ? fmax(values[i % ROWS], other) : values[i % ROWS] + other;
  }
}

INLINE Held hold(Rows rows) {
  Held held;
  FOR_EACH(pair, SUMS / 2) {
    const int row = own_row(ROW_OF(2 * pair)), column = sum_column(2 * pair);
    held.pairs[pair] =
        is_inside(rows, row, column) ? *(__global uint*)address_in(rows, row, column) : 0;
  }
  return held;
}

INLINE uint4 fragment_of(Held held, int slice) {
  const uint* four = held.pairs + 4 * slice;
  return (uint4)(four[0], four[1], four[2], four[3]);
}

INLINE uint rounded_pair(const float* values) {
  uint pair;
  asm("cvt.rn." IN_NAME "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(values[1]), "f"(values[0]));
  return pair;
}

INLINE uint4 rounded_fragment(const float weights[SCORES], int slice) {
  const float* eight = weights + 8 * slice;
  return (uint4)(rounded_pair(eight), rounded_pair(eight + 2), rounded_pair(eight + 4),
                 rounded_pair(eight + 6));
}

// The address of the chunk of a tile's matrix that starts at (row, column).
INLINE uint chunk_at(__local Shared* shared, Tile tile, int which, uint row, uint column) {
  const uint swizzled = column % BOX_COLUMNS ^ row % 8 * CHUNK_COLUMNS;
  return shared_address(&shared->boxes[tile.step % 2][which][column / BOX_COLUMNS][row][swizzled]);
}

INLINE void copy_chunk(uint to, const __global void* from, bool is_there) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(to), "l"(from), "r"(is_there ? 16 : 0)
               : "memory");
}

INLINE void fetch(__local Shared* shared, Tile tile, bool has_statistics) {
  const uint item = get_local_id(0), per_row = BOX_COLUMNS / CHUNK_COLUMNS;
  FOR_EACH(which, 2) FOR_EACH(box, BOXES) FOR_EACH(turn, TILE_ROWS * per_row / ITEMS) {
    const Rows rows = tile.matrices[which];
    const uint row = turn * (ITEMS / per_row) + item / per_row;
    const uint column = box * BOX_COLUMNS + item % per_row * CHUNK_COLUMNS;
    // An address from which nothing is copied is not looked at.
    copy_chunk(chunk_at(shared, tile, which, row, column), address_in(rows, row, column),
               is_inside(rows, row, column));
  }
  const uint query = item * (16 / sizeof(Statistics));
  if (has_statistics && query < TILE_ROWS) {
    copy_chunk(shared_address(&statistics_of(shared, tile, query)), tile.statistics + query, true);
  }
}

// Afterwards every warp is also done with the stage that the next tile goes to.
INLINE void await_tile(void) {
  asm volatile("cp.async.wait_all;" : : : "memory");
#if USES_WGMMA
  fence_async_proxy();
#endif
  barrier(CLK_LOCAL_MEM_FENCE);
}

#if USES_WGMMA

INLINE void score(__local Shared* shared, float scores[SCORES], Held own, Tile tile, int which) {
  wgmma_begin_group();
  FOR_EACH(slice, HEAD / 16) {
    const uint box = chunk_at(shared, tile, which, 0, slice / 4 * BOX_COLUMNS);
    const ulong b = wgmma_descriptor(box, true, slice % 4);
    if (slice == 0) WGMMA_FROM_REGISTERS("=f", scores, fragment_of(own, slice), b, 0, 0);
    if (slice > 0) WGMMA_FROM_REGISTERS("+f", scores, fragment_of(own, slice), b, 1, 0);
  }
  wgmma_end_group();
}

INLINE void blend(__local Shared* shared, float sums[SUMS], const float weights[SCORES], Tile tile,
                  int which) {
  uint4 fragments[TILE_ROWS / 16];
  FOR_EACH(slice, TILE_ROWS / 16) fragments[slice] = rounded_fragment(weights, slice);
  FOR_EACH(slice, TILE_ROWS / 16) settle_fragment(&fragments[slice]);
  FOR_EACH(box, BOXES) settle_sums(sums + box * SCORES);
  wgmma_begin_group();
  FOR_EACH(slice, TILE_ROWS / 16) FOR_EACH(box, BOXES) {
    const uint address = chunk_at(shared, tile, which, 0, box * BOX_COLUMNS);
    WGMMA_FROM_REGISTERS("+f", (sums + box * SCORES), fragments[slice],
                         wgmma_descriptor(address, false, slice), 1, 1);
  }
  wgmma_end_group();
}

#define await_scores wgmma_wait_for_all

INLINE void await_earlier_scores(float scores[SCORES]) {
  wgmma_wait_for_all_but_last();
  settle_sums(scores);
}

INLINE void await_sums(float sums[SUMS]) {
  FOR_EACH(box, BOXES) wgmma_wait_for_all(sums + box * SCORES);
}

#else

// Adds a * b to 16 columns of sums.
INLINE void add_square(float* sums, uint4 a, uint4 b) {
  FOR_EACH(side, 2) {
    float* own = sums + 4 * side;
    const float4 sum = mma(a, side == 0 ? b.lo : b.hi, (float4)(own[0], own[1], own[2], own[3]));
    own[0] = sum.s0, own[1] = sum.s1, own[2] = sum.s2, own[3] = sum.s3;
  }
}

INLINE void score(__local Shared* shared, float scores[SCORES], Held own, Tile tile, int which) {
  FOR_EACH(i, SCORES) scores[i] = 0;
  FOR_EACH(slice, HEAD / 16) FOR_EACH(square, TILE_ROWS / 16) {
    const uint line = chunk_at(shared, tile, which, 16 * square + lane() / 16 * 8 + lane() % 8,
                               16 * slice + lane() / 8 % 2 * 8);
    add_square(scores + 8 * square, fragment_of(own, slice), load_quarters(line, false));
  }
}

INLINE void blend(__local Shared* shared, float sums[SUMS], const float weights[SCORES], Tile tile,
                  int which) {
  FOR_EACH(slice, TILE_ROWS / 16) FOR_EACH(square, HEAD / 16) {
    const uint line =
        chunk_at(shared, tile, which, 16 * slice + lane() % 16, 16 * square + lane() / 16 * 8);
    add_square(sums + 8 * square, rounded_fragment(weights, slice), load_quarters(line, true));
  }
}

#define await_scores(scores)
#define await_earlier_scores(scores)
#define await_sums(sums)

#endif
