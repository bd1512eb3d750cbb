// The building blocks of ops/attention.cl, which describes them, in OpenCL C 1.2. Follows
// ops/attention_shares.cl and ops/attention_in_step.cl.
//
// Layout: operands go through local memory CHUNK columns at a time, so that 32 KB do for any head.
//
// Work split: a team of LANES neighbours shares ROWS rows. Lane i has their scores i, i + LANES,
// ..., and four i of each chunk of their sums.
//
// Parameters: ITEMS, a multiple of LANES. OWN_ROWS makes ROWS 2 or 4. TILE_ROWS is 32 or 64.

#define LANES 8
#define TEAMS (ITEMS / LANES)
#define ROWS (OWN_ROWS / TEAMS)
#define CHUNK (4 * LANES)
#define SCORES (ROWS * TILE_ROWS / LANES)
#define SUMS (ROWS * HEAD / LANES)
#define RUN 4
#define RUN_FROM(sums, i) (real4)(sums[i], sums[i + 1], sums[i + 2], sums[i + 3])
#define ROW_OF(i) ((i) / 4 % ROWS)
#define SHARED_ALIGNMENT 32

// In fours. The padding spreads rows over the banks.
#define CHUNK_PITCH (LANES + 1)
#define WEIGHT_PITCH (TILE_ROWS / 4 + 2)

typedef struct {
  real4 own[OWN_ROWS * WEIGHT_PITCH];  // A chunk of the own rows, or their weights.
  real4 streamed[TILE_ROWS * CHUNK_PITCH];
} Shared;

typedef Rows Held;
typedef real* Weights;
#define SCORE_OFFSET(i) (((i) / (4 * ROWS) * 4 + (i) % 4) * LANES)

INLINE uint lane(void) { return (uint)get_local_id(0) % LANES; }
INLINE uint team(void) { return (uint)get_local_id(0) / LANES; }
INLINE int own_row(int r) { return r * TEAMS + team(); }
INLINE int score_column(int i) { return SCORE_OFFSET(i) + lane(); }
INLINE int sum_column(int i) { return i / (4 * ROWS) * CHUNK + lane() * 4 + i % 4; }

INLINE void stage_chunk(__local real4* chunk, Rows rows, int count, int first_column) {
  FOR_EACH(r, count / TEAMS) {
    const int row = own_row(r), column = first_column + lane() * 4;
    chunk[row * CHUNK_PITCH + lane()] = is_inside(rows, row, column)
                                            ? LOAD(IN, REAL, 4, address_in(rows, row, column), 0)
                                            : (real4)0;
  }
}

INLINE void score(__local Shared* shared, real scores[SCORES], Held own, Tile tile, int which) {
  FOR_EACH(i, SCORES) scores[i] = 0;
#pragma unroll 1
  for (int first = 0; first < HEAD; first += CHUNK) {
    barrier(CLK_LOCAL_MEM_FENCE);
    stage_chunk(shared->own, own, OWN_ROWS, first);
    stage_chunk(shared->streamed, tile.matrices[which], TILE_ROWS, first);
    barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll 2
    for (int four = 0; four < LANES; ++four) {
      FOR_EACH(i, SCORES) {
        const real4 a = shared->own[own_row(ROW_OF(i)) * CHUNK_PITCH + four];
        const real4 b = shared->streamed[score_column(i) * CHUNK_PITCH + four];
        scores[i] = fma(a.s3, b.s3, fma(a.s2, b.s2, fma(a.s1, b.s1, fma(a.s0, b.s0, scores[i]))));
      }
    }
  }
}

INLINE void blend(__local Shared* shared, real sums[SUMS], Weights weights, Tile tile, int which) {
  barrier(CLK_LOCAL_MEM_FENCE);
  FOR_EACH(i, SCORES) {
    ((__local real*)(shared->own + own_row(ROW_OF(i)) * WEIGHT_PITCH))[score_column(i)] =
        weights[i];
  }
  FOR_EACH(chunk, HEAD / CHUNK) {
    if (chunk > 0) barrier(CLK_LOCAL_MEM_FENCE);
    stage_chunk(shared->streamed, tile.matrices[which], TILE_ROWS, chunk * CHUNK);
    barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll 4
    for (int four = 0; four < TILE_ROWS / 4; ++four) {
      const __local real4* b = shared->streamed + 4 * four * CHUNK_PITCH + lane();
      FOR_EACH(r, ROWS) {
        real* own = sums + (chunk * ROWS + r) * 4;
        const real4 a = shared->own[own_row(r) * WEIGHT_PITCH + four];
        real4 sum = fma((real4)a.s0, b[0], RUN_FROM(own, 0));
        sum = fma((real4)a.s1, b[CHUNK_PITCH], sum);
        sum = fma((real4)a.s2, b[2 * CHUNK_PITCH], sum);
        sum = fma((real4)a.s3, b[3 * CHUNK_PITCH], sum);
        own[0] = sum.s0, own[1] = sum.s1, own[2] = sum.s2, own[3] = sum.s3;
      }
    }
  }
}

INLINE void combine_rows(__local Shared* shared, real values[ROWS], bool largest) {
  barrier(CLK_LOCAL_MEM_FENCE);
  shared->own[team() * CHUNK_PITCH + lane()] =
      (real4)(values[0], values[1], values[2 % ROWS], values[3 % ROWS]);
  barrier(CLK_LOCAL_MEM_FENCE);
  const __local real4* each = shared->own + team() * CHUNK_PITCH;
  real4 all = each[0];
  FOR_EACH(i, LANES - 1) all = largest ? fmax(all, each[i + 1]) : all + each[i + 1];
  values[2 % ROWS] = all.s2, values[3 % ROWS] = all.s3, values[0] = all.s0, values[1] = all.s1;
}
