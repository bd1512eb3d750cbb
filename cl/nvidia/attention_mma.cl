// The building blocks of ops/attention.cl, which describes them, for 16-bit operands and mma.sync.
// Follows mma.cl and attention_fragments.cl.
//
// Layout: own rows stay in registers, as fragments. Tiles take turns in two stages of local memory,
// which cp.async fills.
//
// Parameters: ITEMS is 128. OWN_ROWS is half of that, or 16 for FEW_QUERIES.
// TILE_ROWS is 64.

typedef struct {
  bits boxes[2][2][BOXES][TILE_ROWS][BOX_COLUMNS];  // By stage and matrix.
  Statistics statistics[2][TILE_ROWS];
} Shared;

// Pairs, numbered as sums are. Each four are a fragment.
typedef struct {
  uint pairs[SUMS / 2];
} Held;

#define statistics_of(shared, tile) ((__local real*)(shared)->statistics[(tile).step % 2])

INLINE Held hold(int which, Rows rows) {
  Held held;
  FOR_EACH(pair, SUMS / 2) {
    const int row = own_row(ROW_OF(2 * pair)), column = sum_column(2 * pair);
    held.pairs[pair] =
        is_inside(rows, row, column) ? *(__global uint*)address_in(rows, row, column) : 0;
  }
  return held;
}

// The address of the chunk of a tile's matrix that starts at (row, column).
INLINE uint chunk_at(__local Shared* shared, Tile tile, int which, uint row, uint column) {
  return shared_address(&IN_BOXES(shared->boxes[tile.step % 2][which], row, column));
}

INLINE void copy_chunk(uint to, const __global void* from, bool is_there) {
#if FEW_QUERIES
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;"
               :
               : "r"(to), "l"(from), "r"(is_there ? 16 : 0), "l"(evicting_first())
               : "memory");
#else
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(to), "l"(from), "r"(is_there ? 16 : 0)
               : "memory");
#endif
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
#if FEW_QUERIES && !SPLITS
  // With few work-groups the memory is idle, so each work-item asks for a row some tiles ahead.
  const Rows ahead = item < TILE_ROWS ? tile.matrices[0] : tile.matrices[1];
  for (uint later = tile.step == 0 ? 1 : 3; later <= 3; ++later) FOR_EACH(box, BOXES) {
      const uint row = later * TILE_ROWS + item % TILE_ROWS;
      if (is_inside(ahead, row, box * BOX_COLUMNS))
        prefetch_line(address_in(ahead, row, box * BOX_COLUMNS));
    }
#endif
  const uint query = item * (16 / sizeof(Statistics));
  if (has_statistics && query < TILE_ROWS) {
    copy_chunk(shared_address(&shared->statistics[tile.step % 2][query]), tile.statistics + query,
               true);
  }
}

// Afterwards every warp is also done with the stage that the next tile goes to.
INLINE void await_tile(Tile tile) {
  asm volatile("cp.async.wait_all;" : : : "memory");
  barrier(CLK_LOCAL_MEM_FENCE);
}

// Adds a * b to 16 columns of sums.
INLINE void add_square(float* sums, uint4 a, uint4 b) {
  FOR_EACH(side, 2) {
    float* own = sums + 4 * side;
    const float4 sum = mma(a, side == 0 ? b.lo : b.hi, (float4)(own[0], own[1], own[2], own[3]));
    own[0] = sum.s0, own[1] = sum.s1, own[2] = sum.s2, own[3] = sum.s3;
  }
}

INLINE void score(__local Shared* shared, float scores[SCORES], Held own, Tile tile, int which) {
  const uint lane = lane_number();
  FOR_EACH(i, SCORES) scores[i] = 0;
  FOR_EACH(slice, HEAD / 16) FOR_EACH(square, STRIP / 16) {
    const uint* four = own.pairs + 4 * slice;
    const uint line =
        chunk_at(shared, tile, which, start_of_strip() + 16 * square + lane / 16 * 8 + lane % 8,
                 16 * slice + lane / 8 % 2 * 8);
    add_square(scores + 8 * square, (uint4)(four[0], four[1], four[2], four[3]),
               load_quarters(line, false));
  }
}

INLINE void blend(__local Shared* shared, float sums[SUMS], Weights weights, Tile tile, int which) {
  const uint lane = lane_number();
  FOR_EACH(slice, STRIP / 16) FOR_EACH(square, HEAD / 16) {
    const uint line = chunk_at(shared, tile, which, start_of_strip() + 16 * slice + lane % 16,
                               16 * square + lane / 16 * 8);
    add_square(sums + 8 * square, weights.fragments[slice], load_quarters(line, true));
  }
}

#if FEW_QUERIES
// Gives the first warp what all of them have found, in the memory of the tiles.
#define join_strips add_other_strips
INLINE bool add_other_strips(__local Shared* shared, float sums[SUMS], float largest[ROWS],
                             float totals[ROWS]) {
  __local float4* own = (__local float4*)shared + get_local_id(0);
  barrier(CLK_LOCAL_MEM_FENCE);
  FOR_EACH(i, SUMS / 4) own[i * ITEMS] = (float4)(RUN_FROM(sums, 4 * i), RUN_FROM(sums, 4 * i + 2));
  __local float4* summaries = own + SUMS / 4 * ITEMS;
  *summaries = (float4)(RUN_FROM(largest, 0), RUN_FROM(totals, 0));
  barrier(CLK_LOCAL_MEM_FENCE);
  if (get_local_id(0) >= WARP_SIZE) return false;

  float2 most = -INFINITY, total = 0;
  FOR_EACH(warp, ITEMS / WARP_SIZE) most = fmax(most, summaries[warp * WARP_SIZE].lo);
  FOR_EACH(i, SUMS) sums[i] = 0;
#pragma unroll 1
  for (uint lane = 0; lane < ITEMS; lane += WARP_SIZE) {
    const float2 below = summaries[lane].lo - (most == -INFINITY ? 0 : most);
    const float2 weight = (float2)(two_to_the(below.x), two_to_the(below.y));
    total += summaries[lane].hi * weight;
    FOR_EACH(i, SUMS / 4) {
      const float4 four = own[i * ITEMS + lane] * weight.xxyy;
      sums[4 * i] += four.x, sums[4 * i + 1] += four.y;
      sums[4 * i + 2] += four.z, sums[4 * i + 3] += four.w;
    }
  }
  largest[0] = most.x, largest[1] = most.y, totals[0] = total.x, totals[1] = total.y;
  return true;
}
#endif

#define await_scores(scores)
#define await_earlier_scores(scores)
#define await_sums(sums)
