// What attention's building blocks for tensor cores share. Follows ops/attention_shares.cl and
// warps.cl.
//
// Work split: a warp has 16 rows. Lane 4g + t has columns 2t and 2t + 1 of every eight, in rows g
// and g + 8. Sixteen columns, rounded to halves, are a fragment that the tensor cores multiply.
// With FEW_QUERIES all warps have the same rows, and each takes a strip of every tile's keys.

#define STRIP (FEW_QUERIES ? 16 : TILE_ROWS)
#define ROWS 2
#define SCORES (STRIP / 2)
#define SUMS (HEAD / 2)
#define RUN 2
#define RUN_FROM(sums, i) (float2)(sums[i], sums[i + 1])
#define ROW_OF(i) ((i) / 2 % 2)
#define SCORE_OFFSET(i) ((i) / 4 * 8 + (i) % 2)

// Matrices lie in local memory in the boxes of hopper.cl.
#define BOX_COLUMNS 64
#define CHUNK_COLUMNS 8
#define BOXES ((HEAD + BOX_COLUMNS - 1) / BOX_COLUMNS)
#define SHARED_ALIGNMENT 1024
#define IN_BOXES(boxes, row, column) \
  (boxes)[(column) / BOX_COLUMNS][row][(column) % BOX_COLUMNS ^ (row) % 8 * CHUNK_COLUMNS]

typedef struct {
  uint4 fragments[STRIP / 16];
} Weights;

INLINE uint sixteen_of_warp(void) { return (uint)get_local_id(0) / WARP_SIZE * 16; }
INLINE uint first_row_of_warp(void) { return FEW_QUERIES ? 0 : sixteen_of_warp(); }
INLINE uint start_of_strip(void) { return FEW_QUERIES ? sixteen_of_warp() : 0; }
INLINE int own_row(int r) { return first_row_of_warp() + lane_number() / 4 + 8 * r; }
INLINE int sum_column(int i) { return SCORE_OFFSET(i) + lane_number() % 4 * 2; }
INLINE int score_column(int i) { return start_of_strip() + sum_column(i); }

INLINE float two_to_the(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

INLINE void combine_rows(__local void* shared, float values[ROWS], bool largest) {
  FOR_EACH(i, 2 * ROWS) {
    const float other = as_float(exchange(as_uint(values[i % ROWS]), 1 + i / ROWS));
    values[i % ROWS] = largest ? fmax(values[i % ROWS], other) : values[i % ROWS] + other;
  }
}

// Keeps the compiler from putting off the work on it.
INLINE void settle_fragment(uint4* fragment) {
  uint x = fragment->x, y = fragment->y, z = fragment->z, w = fragment->w;
  asm volatile("" : "+r"(x), "+r"(y), "+r"(z), "+r"(w));
  *fragment = (uint4)(x, y, z, w);
}

INLINE Weights weights_of(const float scores[SCORES]) {
  Weights weights;
  FOR_EACH(slice, STRIP / 16) {
    const float* own = scores + 8 * slice;
    weights.fragments[slice] =
        (uint4)(rounded_pair(RUN_FROM(own, 0)), rounded_pair(RUN_FROM(own, 2)),
                rounded_pair(RUN_FROM(own, 4)), rounded_pair(RUN_FROM(own, 6)));
    settle_fragment(&weights.fragments[slice]);
  }
  return weights;
}

// The lane that has `bit` in its number trades its first pair for the other lane's second.
INLINE void trade(uint* first, uint* second, uint bit) {
  const bool has_bit = (lane_number() & bit) != 0;
  const uint taken = exchange(has_bit ? *first : *second, bit);
  *first = has_bit ? taken : *first;
  *second = has_bit ? *second : taken;
}

// The four lanes of a row trade pairs until each has a whole chunk, since a pair fills no sector of
// memory.
#define store store_in_chunks
INLINE void store_in_chunks(Rows rows, const float sums[SUMS], const float factors[ROWS]) {
  FOR_EACH(block, HEAD / 32) FOR_EACH(r, ROWS) {
    uint pairs[4];
    FOR_EACH(i, 4) pairs[i] = rounded_pair(RUN_FROM(sums, 16 * block + 4 * i + 2 * r) * factors[r]);
    FOR_EACH(i, 2) trade(pairs + 2 * i, pairs + 2 * i + 1, 1);
    FOR_EACH(i, 2) trade(pairs + i, pairs + i + 2, 2);
    const int column = 32 * block + lane_number() % 4 * CHUNK_COLUMNS;
    if (is_inside(rows, own_row(r), column))
      *(__global uint4*)address_in(rows, own_row(r), column) =
          (uint4)(pairs[0], pairs[1], pairs[2], pairs[3]);
  }
}
