// The building blocks of ops/attention.cl, which describes them, for halves on AMD's and Intel's
// matrix units. Follows ops/attention_shares.cl, ops/attention_in_step.cl and a matrix_unit.cl,
// which gemm/matrix_units.cl describes.
//
// Layout: operands go through local memory CHUNK columns at a time. So do the weights, since a lane
// does not get the scores that the instruction wants from it.
//
// Work split: a team of subgroups shares ROWS * UNIT_ROWS rows. Of each 32 columns of their scores
// and sums, a subgroup has UNIT_COLUMNS.
//
// Parameters: ITEMS, which is whole teams. TILE_ROWS is 32 or 64.

#define CHUNK 32
#define TEAM_ITEMS (CHUNK / UNIT_COLUMNS * SUBGROUP)
#define LANES (CHUNK / UNIT_SUMS)  // That share a row.
#define ROWS (OWN_ROWS * LANES / ITEMS)
#define SCORES (ROWS * TILE_ROWS / LANES)
#define SUMS (ROWS * HEAD / LANES)
#define RUN 4
#define RUN_FROM(sums, i) (real4)(sums[i], sums[i + 1], sums[i + 2], sums[i + 3])
#define ROW_OF(i) ((i) / UNIT_SUMS % ROWS)
#define SCORE_OFFSET(i) ((i) / (UNIT_SUMS * ROWS) * CHUNK + (i) % UNIT_SUMS)
#define SHARED_ALIGNMENT 16

// The padding spreads lines over the banks.
#define CHUNK_PITCH (CHUNK + 8)
#define TILE_PITCH (TILE_ROWS + 8)

typedef struct {
  bits own[OWN_ROWS * TILE_PITCH];         // A chunk of the own rows, or their weights.
  bits streamed[TILE_ROWS * CHUNK_PITCH];  // A chunk of a tile, or its transpose.
  real by_lane[LANES][OWN_ROWS];
} Shared;

typedef Rows Held;
typedef real* Weights;

INLINE uint first_row_of_team(void) {
  return (uint)get_local_id(0) / TEAM_ITEMS * ROWS * UNIT_ROWS;
}
INLINE uint first_column_of_subgroup(void) {
  return (uint)get_local_id(0) % TEAM_ITEMS / SUBGROUP * UNIT_COLUMNS;
}
INLINE uint lane_in_row(void) { return (uint)get_local_id(0) % TEAM_ITEMS / UNIT_ROWS; }
INLINE int own_row(int r) {
  return first_row_of_team() + r * UNIT_ROWS + (uint)get_local_id(0) % UNIT_ROWS;
}
INLINE int score_column(int i) { return SCORE_OFFSET(i) + lane_in_row() * UNIT_SUMS; }
#define sum_column score_column

INLINE ushort4 four_of(Rows rows, int row, int column) {
  return is_inside(rows, row, column) ? *(__global ushort4*)address_in(rows, row, column)
                                      : (ushort4)0;
}

INLINE void stage_chunk(__local bits* chunk, Rows rows, uint count, int first_column) {
#pragma unroll 1
  for (uint at = (uint)get_local_id(0) * 4; at < count * CHUNK; at += ITEMS * 4) {
    *(__local ushort4*)(chunk + at / CHUNK * CHUNK_PITCH + at % CHUNK) =
        four_of(rows, at / CHUNK, first_column + at % CHUNK);
  }
}

INLINE void stage_transposed(__local bits* chunk, Rows rows, int first_column) {
#pragma unroll 1
  for (uint at = (uint)get_local_id(0) * 4; at < TILE_ROWS / 2 * CHUNK; at += ITEMS * 4) {
    const uint row = at / CHUNK * 2, column = at % CHUNK;
    const ushort8 pair = (ushort8)(four_of(rows, row, first_column + column),
                                   four_of(rows, row + 1, first_column + column));
    store_transposed(chunk + column * TILE_PITCH + row, TILE_PITCH, pair);
  }
}

// For 32 columns of the team's rows, adds the products of 16 terms from `term` on.
INLINE void add_terms(__local Shared* shared, real sums[ROWS * UNIT_SUMS], uint first_column,
                      uint term, uint pitch) {
  const ColumnFragment columns = load_columns(
      shared->streamed + (first_column + first_column_of_subgroup()) * pitch + term, pitch);
  FOR_EACH(r, ROWS) {
    const RowFragment rows =
        load_rows(shared->own + (first_row_of_team() + r * UNIT_ROWS) * pitch + term, pitch);
    const UnitSums more = MULTIPLY_UNIT(columns, rows, JOIN(vload, UNIT_SUMS)(r, sums));
    JOIN(vstore, UNIT_SUMS)(more, r, sums);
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
    FOR_EACH(step, TILE_ROWS / 16) {
      add_terms(shared, scores + step / 2 * ROWS * UNIT_SUMS, step / 2 * CHUNK, step % 2 * 16,
                CHUNK_PITCH);
    }
  }
}

INLINE void blend(__local Shared* shared, real sums[SUMS], Weights weights, Tile tile, int which) {
  barrier(CLK_LOCAL_MEM_FENCE);
  FOR_EACH(run, SCORES / RUN) {
    const int i = run * RUN;
    *(__local ushort4*)(shared->own + own_row(ROW_OF(i)) * TILE_PITCH + score_column(i)) =
        PACK(IN, REAL, 4, RUN_FROM(weights, i));
  }
  FOR_EACH(chunk, HEAD / CHUNK) {
    if (chunk > 0) barrier(CLK_LOCAL_MEM_FENCE);
    stage_transposed(shared->streamed, tile.matrices[which], chunk * CHUNK);
    barrier(CLK_LOCAL_MEM_FENCE);
    // In two halves, since the operands of all steps at once would take too many registers.
#pragma unroll TILE_ROWS / 32
    for (int step = 0; step < TILE_ROWS / 16; ++step)
      add_terms(shared, sums + chunk * ROWS * UNIT_SUMS, 0, step * 16, TILE_PITCH);
  }
}

INLINE void combine_rows(__local Shared* shared, real values[ROWS], bool largest) {
  barrier(CLK_LOCAL_MEM_FENCE);
  FOR_EACH(r, ROWS) shared->by_lane[lane_in_row()][own_row(r)] = values[r];
  barrier(CLK_LOCAL_MEM_FENCE);
  FOR_EACH(r, ROWS) {
    values[r] = shared->by_lane[0][own_row(r)];
    FOR_EACH(i, LANES - 1) {
      const real other = shared->by_lane[i + 1][own_row(r)];
      values[r] = largest ? fmax(values[r], other) : values[r] + other;
    }
  }
}
