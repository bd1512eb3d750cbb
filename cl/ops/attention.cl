// Attention that never stores the scores (Dao, 2023), in both directions. Launched by
// src/opencl/ops/attention.cc; follows ops/attention_portable.cl, or a Gemm family's blocks.
//
// Work split: a work-group keeps OWN_ROWS rows of one head, and streams the other side past them,
// TILE_ROWS at a time. Backward, one kernel keeps queries and another keys. That computes the
// scores twice, but every sum is then made in one place, and in a fixed order.
//
// The file before this one says how the work-items share a block, and multiplies blocks. Each item
// has SCORES scores and SUMS sums of ROWS rows: number i of either lies in own_row(ROW_OF(i)), and
// in score_column(i) or sum_column(i). Sums come in runs of RUN adjacent ones.
//
//   hold(rows)          gives own rows in the form that `score` takes
//   fetch, await_tile   start a tile's journey, and end that of the last one that was started
//   score               starts scores = held * transpose(one matrix of the tile)
//   blend               starts sums += scores * one matrix of the tile
//   await_scores, await_sums   end those; await_earlier_scores leaves the last one running
//   combine_rows        gives every work-item the largest, or the sum, of each of its rows
//
// Parameters: WANTS_ and the name of the one kernel to build. MASK, the mask's storage type, if
// there is one. MASK_ADDS, unless that is bool. MASK_HAS_ROWS, unless all queries share one.
// DROPS, for dropout. DSCORES, the storage type of the scores' gradient, if that is wanted.
// ONE_TILE, if that holds all the keys.

typedef JOIN(REAL, RUN) Run;

#define HALF_OF_LARGEST JOIN(HALF_OF_LARGEST_, REAL)
#define HALF_OF_LARGEST_float 0x1p127f
#define HALF_OF_LARGEST_double 0x1p1023

// Element (sample, head, row, column) is at offset + sample * batch + head * head + row * row +
// column.
typedef struct {
  long offset, batch, head, row, column;
} Layout;

typedef struct {
  int batch, heads, key_heads, queries, keys, width;
  int causal_offset;   // Query i sees no key past i + causal_offset.
  int padded_queries;  // Of the statistics.
  int band;
} Sizes;

#if DROPS
#define DROPOUT_PARAMETERS \
  , const __global uint2 *seeds, long seeds_offset, uint threshold, real kept_factor
#define DROPOUT_NAMES , seeds, seeds_offset, threshold, kept_factor
#else
#define DROPOUT_PARAMETERS
#define DROPOUT_NAMES
#endif

#define MATRIX(name) __global bits *name, Layout name##_layout
#define ATTENTION_PARAMETERS                                                     \
  Sizes sizes, real scale, MATRIX(q), MATRIX(k), MATRIX(v), __global void *mask, \
      Layout mask_layout, __global real *log_sums, long log_sums_offset DROPOUT_PARAMETERS

// A work-group's share.
typedef struct {
  int sample, head;
  int top;  // Its first row.
} Share;

// Groups take a band of heads at a time, so that its tiles stay in the cache. In a band, they start
// with the rows that have the most to do under a causal mask.
INLINE Share share_of(Sizes sizes, bool of_keys) {
  const uint heads = of_keys ? sizes.key_heads : sizes.heads, all = sizes.batch * heads;
  const uint group = get_group_id(0), turns = (uint)get_num_groups(0) / all;
  const uint first = group / turns / sizes.band * sizes.band, in_band = group - first * turns;
  const uint count = min((uint)sizes.band, all - first);
  const uint head = first + in_band % count, turn = in_band / count;
  return (Share){head / heads, head % heads, (of_keys ? turn : turns - 1 - turn) * OWN_ROWS};
}

INLINE Rows rows_of(__global bits* matrix, Layout layout, Share share, int count, int width) {
  const long start =
      share.sample * layout.batch + share.head * layout.head + share.top * layout.row;
  return (Rows){matrix + layout.offset + start, layout.row, count - share.top, width};
}

#define QUERY_ROWS(name, share) rows_of(name, name##_layout, share, sizes.queries, sizes.width)
#define KEY_ROWS(name, share) rows_of(name, name##_layout, share, sizes.keys, sizes.width)

INLINE long head_number(Sizes sizes, Share share) {
  return share.sample * sizes.heads + share.head;
}

// The pair of log_sums of a query of the share's head.
#define LOG_SUMS_OF(share, query) \
  (log_sums + log_sums_offset + 2 * (head_number(sizes, share) * sizes.queries + (query)))

// Backward, a score's weight is WEIGHT(score, statistics). Only under a mask that adds are the two
// terms of the log_sum kept apart.
#if defined(MASK) && MASK_ADDS
#define STATISTICS_FROM(first, second, mean) (Statistics)(first, mean, second, 0)
#define WEIGHT(score, statistics) two_to_the(((score) - (statistics).x) - (statistics).z)
#else
#define STATISTICS_FROM(first, second, mean) (Statistics)((first) + (second), mean)
#define WEIGHT(score, statistics) two_to_the((score) - (statistics).x)
#endif

// As Attention::Dropout::Hash.
INLINE uint hash_of(uint2 seed, uint place) {
  uint hash = (place + seed.lo) * 0x9e3779b1u;
  hash = (hash ^ hash >> 16) * 0x21f0aaadu + seed.hi;
  return (hash ^ hash >> 15) * 0x735a2d97u;
}

// What dropout multiplies a weight by.
#define SEED_OF(share) seeds[seeds_offset + head_number(sizes, share)]
#define DROPPED(seed, query, key) \
  (hash_of(seed, (uint)(query)*sizes.keys + (key)) < threshold ? 0 : kept_factor)

INLINE void clear(real sums[SUMS]) { FOR_EACH(i, SUMS) sums[i] = 0; }

INLINE void store(Rows rows, const real sums[SUMS], const real factors[ROWS]) {
  FOR_EACH(run, SUMS / RUN) {
    const int i = run * RUN, row = own_row(ROW_OF(i)), column = sum_column(i);
    const Run values = RUN_FROM(sums, i) * factors[ROW_OF(i)];
    if (is_inside(rows, row, column))
      STORE(IN, REAL, RUN, address_in(rows, row, column), 0, values);
  }
}

INLINE void store_scaled(Rows rows, const real sums[SUMS], real factor) {
  real factors[ROWS];
  FOR_EACH(r, ROWS) factors[r] = factor;
  store(rows, sums, factors);
}

// The place of score i in its block.
#define QUERY_IN_BLOCK(i) (own_are_keys ? score_column(i) : own_row(ROW_OF(i)))
#define KEY_IN_BLOCK(i) (own_are_keys ? own_row(ROW_OF(i)) : score_column(i))

#ifdef MASK
typedef JOIN(bits_, MASK) MaskBits;

// For the queries from `queries` on, against the keys from `first_key` on. This comes before the
// wait for their scores, which then hides the wait for memory. The mask's keys are adjacent.
INLINE void load_mask(MaskBits terms[SCORES], bool own_are_keys, Share queries, int first_key,
                      Sizes sizes, __global void* mask, Layout layout) {
  const __global MaskBits* corner = (__global MaskBits*)mask + layout.offset +
                                    queries.sample * layout.batch + queries.head * layout.head +
                                    queries.top * layout.row + first_key;
  const size_t pitch = MASK_HAS_ROWS ? (uint)layout.row : 0;
  const int last_query = sizes.queries - 1 - queries.top, last_key = sizes.keys - 1 - first_key;
  if (last_key >= (own_are_keys ? OWN_ROWS : TILE_ROWS) - 1) {
    FOR_EACH(i, SCORES)
    terms[i] = (corner + min(QUERY_IN_BLOCK(i), last_query) * pitch)[KEY_IN_BLOCK(i)];
  } else {
    FOR_EACH(i, SCORES)
    terms[i] =
        (corner + min(QUERY_IN_BLOCK(i), last_query) * pitch)[min(KEY_IN_BLOCK(i), last_key)];
  }
}

#define LOAD_MASK(own_are_keys, queries, first_key) \
  MaskBits terms[SCORES];                           \
  load_mask(terms, own_are_keys, queries, first_key, sizes, mask, mask_layout)
#else
typedef uchar MaskBits;
#define LOAD_MASK(own_are_keys, queries, first_key) const MaskBits* terms = 0
#endif

// Makes powers of two of those scores. The ones that are hidden become -infinity.
INLINE void hide(real scores[SCORES], bool own_are_keys, Share queries, int first_key, Sizes sizes,
                 real scale, const MaskBits* terms) {
#define QUERY(i) (queries.top + QUERY_IN_BLOCK(i))
#define KEY(i) (first_key + KEY_IN_BLOCK(i))
  FOR_EACH(i, SCORES) scores[i] *= scale * LOG2_E;
#ifdef MASK
  FOR_EACH(i, SCORES) {
    const real value = UNPACK(MASK, REAL, , terms[i]);
    // The lowest number, a common mask, must not overflow.
    const real term = value < -HALF_OF_LARGEST && value > -INFINITY ? -HALF_OF_LARGEST : value;
    scores[i] = MASK_ADDS ? scores[i] + term * LOG2_E : value != 0 ? scores[i] : -INFINITY;
  }
#endif
  const int last_key = first_key + (own_are_keys ? OWN_ROWS : TILE_ROWS) - 1;
  if (last_key < sizes.keys && last_key - queries.top <= sizes.causal_offset) return;
  FOR_EACH(i, SCORES) {
    if (KEY(i) >= sizes.keys || KEY(i) - QUERY(i) > sizes.causal_offset) scores[i] = -INFINITY;
  }
}

#define HIDE(own_are_keys, queries, first_key) \
  hide(scores, own_are_keys, queries, first_key, sizes, scale, terms)

// ---- For the kernels that keep queries ----

INLINE int key_steps(Sizes sizes, Share share) {
  const int seen = clamp((long)share.top + OWN_ROWS + sizes.causal_offset, 0L, (long)sizes.keys);
  return (seen + TILE_ROWS - 1) / TILE_ROWS;
}

INLINE Tile key_tile(Sizes sizes, MATRIX(k), MATRIX(v), Share share, int step) {
  const Share keys = {share.sample, share.head / (sizes.heads / sizes.key_heads), step * TILE_ROWS};
  return (Tile){{KEY_ROWS(k, keys), KEY_ROWS(v, keys)}, 0, step};
}

#define KEY_TILE(step) key_tile(sizes, k, k_layout, v, v_layout, share, step)
#if DROPS
#define DROP(values)                 \
  const uint2 seed = SEED_OF(share); \
  FOR_EACH(i, SCORES)                \
  values[i] *= DROPPED(seed, share.top + own_row(ROW_OF(i)), step * TILE_ROWS + score_column(i))
#else
#define DROP(values)
#endif
#ifndef SKIP_UNTIL_RETARGETED  // From nvidia/hopper.cl.
#define SKIP_UNTIL_RETARGETED
#endif
#define KERNEL __kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void

#if defined(WANTS_attend)

KERNEL attend(ATTENTION_PARAMETERS, MATRIX(y)) {
  __local Shared shared __attribute__((aligned(SHARED_ALIGNMENT)));
  SKIP_UNTIL_RETARGETED;
  const Share share = share_of(sizes, false);
  const int steps = key_steps(sizes, share);
  if (steps > 0) fetch(&shared, KEY_TILE(0), false);
  const Held queries = hold(QUERY_ROWS(q, share));

  // The weights are relative to the largest score so far, and the sums are corrected as that grows.
  real sums[SUMS], largest[ROWS], totals[ROWS];
  clear(sums);
  FOR_EACH(r, ROWS) largest[r] = -INFINITY, totals[r] = 0;
  for (int step = 0; step < steps; ++step) {
    const Tile tile = KEY_TILE(step);
    real scores[SCORES], shifts[ROWS], corrections[ROWS];
    await_tile();
    score(&shared, scores, queries, tile, 0);
    if (step + 1 < steps) fetch(&shared, KEY_TILE(step + 1), false);
    LOAD_MASK(false, share, step * TILE_ROWS);
    await_scores(scores);
    HIDE(false, share, step * TILE_ROWS);

    // fmax drops a NaN, but it reaches the total.
    FOR_EACH(r, ROWS) shifts[r] = largest[r];
    FOR_EACH(i, SCORES) shifts[ROW_OF(i)] = fmax(shifts[ROW_OF(i)], scores[i]);
    combine_rows(&shared, shifts, true);
    FOR_EACH(r, ROWS) {
      const real before = largest[r];
      largest[r] = shifts[r];
      if (shifts[r] == -INFINITY) shifts[r] = 0;
      corrections[r] = two_to_the(before - shifts[r]);
      totals[r] *= corrections[r];
    }
    FOR_EACH(i, SUMS) sums[i] *= corrections[ROW_OF(i)];
    FOR_EACH(i, SCORES) {
      scores[i] = two_to_the(scores[i] - shifts[ROW_OF(i)]);
      totals[ROW_OF(i)] += scores[i];
    }
    DROP(scores);
    blend(&shared, sums, scores, tile, 1);
    await_sums(sums);
  }

  combine_rows(&shared, totals, false);
  real factors[ROWS];
  FOR_EACH(r, ROWS) {
    const int query = share.top + own_row(r);
    factors[r] = totals[r] == 0 ? 0 : 1 / totals[r];
    if (score_column(0) == 0 && query < sizes.queries) {
      LOG_SUMS_OF(share, query)[0] = totals[r] == 0 ? INFINITY : largest[r];
      LOG_SUMS_OF(share, query)[1] = totals[r] == 0 ? 0 : log2(totals[r]);
    }
  }
  store(QUERY_ROWS(y, share), sums, factors);
}

#elif defined(WANTS_pass_to_queries)

#ifdef DSCORES
#define DSCORES_PARAMETERS , __global void *dscores, long dscores_offset
#else
#define DSCORES_PARAMETERS
#endif

// Also writes each query's statistics for `pass_to_keys`: its shift, and the mean of the slopes
// of its weights, weighted by them, which is dy . y.
KERNEL pass_to_queries(ATTENTION_PARAMETERS, MATRIX(y), MATRIX(dy), __global Statistics* statistics,
                       MATRIX(dq) DSCORES_PARAMETERS) {
  __local Shared shared __attribute__((aligned(SHARED_ALIGNMENT)));
  SKIP_UNTIL_RETARGETED;
  const Share share = share_of(sizes, false);
  const int steps = key_steps(sizes, share);
  if (steps > 0) fetch(&shared, KEY_TILE(0), false);
  const Rows results = QUERY_ROWS(y, share), given = QUERY_ROWS(dy, share);
  const Held queries = hold(QUERY_ROWS(q, share)), result_slopes = hold(given);

  real means[ROWS];
  FOR_EACH(r, ROWS) means[r] = 0;
  FOR_EACH(run, SUMS / RUN) {
    const int i = run * RUN, row = own_row(ROW_OF(i)), column = sum_column(i);
    const bool is_there = is_inside(given, row, column);
    means[ROW_OF(i)] +=
        dot(is_there ? LOAD(IN, REAL, RUN, address_in(given, row, column), 0) : (Run)0,
            is_there ? LOAD(IN, REAL, RUN, address_in(results, row, column), 0) : (Run)0);
  }
  combine_rows(&shared, means, false);
  statistics += head_number(sizes, share) * sizes.padded_queries;
  Statistics own[ROWS];
  FOR_EACH(r, ROWS) {
    const int query = share.top + own_row(r);
    const __global real* pair = LOG_SUMS_OF(share, min(query, sizes.queries - 1));
    own[r] = STATISTICS_FROM(query < sizes.queries ? pair[0] : INFINITY, pair[1], means[r]);
    if (score_column(0) == 0) statistics[query] = own[r];
  }

  real sums[SUMS];
  clear(sums);
  for (int step = 0; step < steps; ++step) {
    const Tile tile = KEY_TILE(step);
    real scores[SCORES], slopes[SCORES];
    await_tile();
    score(&shared, scores, queries, tile, 0);
    score(&shared, slopes, result_slopes, tile, 1);
    if (step + 1 < steps) fetch(&shared, KEY_TILE(step + 1), false);
    LOAD_MASK(false, share, step * TILE_ROWS);
    await_earlier_scores(scores);
    HIDE(false, share, step * TILE_ROWS);
    FOR_EACH(i, SCORES) scores[i] = WEIGHT(scores[i], own[ROW_OF(i)]);
    await_scores(slopes);
    DROP(slopes);
#if ONE_TILE
    // With a whole row in hand, take back what rounding y and the mean lost. Where one key has
    // nearly all the weight, that is most of the gradient.
    real excesses[ROWS];
    FOR_EACH(r, ROWS) excesses[r] = 0;
    FOR_EACH(i, SCORES) excesses[ROW_OF(i)] += scores[i] * (slopes[i] -= means[ROW_OF(i)]);
    combine_rows(&shared, excesses, false);
    FOR_EACH(i, SCORES) slopes[i] = scores[i] * (slopes[i] - excesses[ROW_OF(i)]);
    FOR_EACH(r, ROWS) {
      own[r].y += excesses[r];
      if (score_column(0) == 0) statistics[share.top + own_row(r)] = own[r];
    }
#else
    FOR_EACH(i, SCORES) slopes[i] = scores[i] * (slopes[i] - means[ROW_OF(i)]);
#endif
#ifdef DSCORES
    FOR_EACH(i, SCORES) {
      const int query = share.top + own_row(ROW_OF(i)), key = step * TILE_ROWS + score_column(i);
      const long row = head_number(sizes, share) * sizes.queries + query;
      if (query < sizes.queries && key < sizes.keys)
        STORE(DSCORES, REAL, , dscores, dscores_offset + row * sizes.keys + key, slopes[i]);
    }
#endif
    blend(&shared, sums, slopes, tile, 0);
    await_sums(sums);
  }
  store_scaled(QUERY_ROWS(dq, share), sums, scale);
}

#elif defined(WANTS_pass_to_keys)

INLINE Tile query_tile(Sizes sizes, MATRIX(q), MATRIX(dy), const __global Statistics* statistics,
                       Share queries, uint step) {
  return (Tile){{QUERY_ROWS(q, queries), QUERY_ROWS(dy, queries)},
                statistics + head_number(sizes, queries) * sizes.padded_queries + queries.top,
                step};
}

#define QUERY_TILE(queries, step) \
  query_tile(sizes, q, q_layout, dy, dy_layout, statistics, queries, step)
#define KEY_PARAMETERS \
  ATTENTION_PARAMETERS, MATRIX(dy), const __global Statistics *statistics, MATRIX(dk), MATRIX(dv)

// Goes through the queries that see these keys, in all the heads that share them.
INLINE void sum_over_queries(KEY_PARAMETERS, __local Shared* shared, bool for_keys,
                             bool for_values) {
  const Share share = share_of(sizes, true);
  const int sharers = sizes.heads / sizes.key_heads;
  const int first =
      clamp((long)share.top - sizes.causal_offset, 0L, (long)sizes.queries) / TILE_ROWS;
  const int steps = ((sizes.queries + TILE_ROWS - 1) / TILE_ROWS - first) * sharers;
  Share next = {share.sample, share.head * sharers, first * TILE_ROWS};
  if (steps > 0) fetch(shared, QUERY_TILE(next, 0), true);
  const Held keys = hold(KEY_ROWS(k, share)), values = hold(KEY_ROWS(v, share));

  real by_keys[SUMS], by_values[SUMS];
  clear(by_keys);
  clear(by_values);
  for (int step = 0; step < steps; ++step) {
    const Share queries = next;
    const Tile tile = QUERY_TILE(queries, step);
    next.top += TILE_ROWS;
    if (next.top >= sizes.queries) next.top = first * TILE_ROWS, ++next.head;
    real scores[SCORES], slopes[SCORES];
    await_tile();
    score(shared, scores, keys, tile, 0);
    if (for_keys) score(shared, slopes, values, tile, 1);
    if (step + 1 < steps) fetch(shared, QUERY_TILE(next, step + 1), true);
    LOAD_MASK(true, queries, share.top);
    if (for_keys) await_earlier_scores(scores);
    if (!for_keys) await_scores(scores);
    HIDE(true, queries, share.top);
#define STATISTICS(i) statistics_of(shared, tile, score_column(i))
    FOR_EACH(i, SCORES) scores[i] = WEIGHT(scores[i], STATISTICS(i));
    if (for_keys) await_scores(slopes);
#if DROPS
    const uint2 seed = SEED_OF(queries);
    FOR_EACH(i, SCORES) {
      const real factor =
          DROPPED(seed, queries.top + score_column(i), share.top + own_row(ROW_OF(i)));
      if (for_keys) slopes[i] = scores[i] * (slopes[i] * factor - STATISTICS(i).y);
      scores[i] *= factor;
    }
#endif
    if (for_values) blend(shared, by_values, scores, tile, 1);
    if (for_keys && !DROPS)
      FOR_EACH(i, SCORES) slopes[i] = scores[i] * (slopes[i] - STATISTICS(i).y);
    if (for_keys) blend(shared, by_keys, slopes, tile, 0);
    if (for_values) await_sums(by_values);
    if (for_keys) await_sums(by_keys);
  }
  if (for_keys) store_scaled(KEY_ROWS(dk, share), by_keys, scale);
  if (for_values) store_scaled(KEY_ROWS(dv, share), by_values, 1);
}

#define SUM_OVER_QUERIES(for_keys, for_values)                                             \
  sum_over_queries(sizes, scale, q, q_layout, k, k_layout, v, v_layout, mask, mask_layout, \
                   log_sums, log_sums_offset DROPOUT_NAMES, dy, dy_layout, statistics, dk, \
                   dk_layout, dv, dv_layout, &shared, for_keys, for_values)

KERNEL pass_to_keys(KEY_PARAMETERS) {
  __local Shared shared __attribute__((aligned(SHARED_ALIGNMENT)));
  SKIP_UNTIL_RETARGETED;
#if HEAD <= 64
  SUM_OVER_QUERIES(true, true);
#else
  // The registers do not hold both.
  SUM_OVER_QUERIES(false, true);
  barrier(CLK_LOCAL_MEM_FENCE);
  SUM_OVER_QUERIES(true, false);
#endif
}

#endif
