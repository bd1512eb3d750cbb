// Attention that never stores the scores (Dao, 2023), in both directions. Launched by
// src/opencl/ops/attention_kernels.cc; follows ops/attention_portable.cl, or a Gemm family's
// blocks.
//
// Work split: ops/attention_shares.cl. Backward, one kernel keeps queries and another keys. That
// computes the scores twice, but every sum is then made in one place, and in a fixed order.
//
// The file before this one says how the work-items share a block, and multiplies blocks. Each item
// has SCORES scores and SUMS sums of ROWS rows: number i of either lies in own_row(ROW_OF(i)), and
// in score_column(i) or sum_column(i). The first is SCORE_OFFSET(i) past score_column(0). Sums come
// in runs of RUN adjacent ones.
//
//   hold                gives one matrix of the own rows in the form that `score` takes
//   fetch, await_tile   start a tile's journey, and end that of the last one that was started
//   score               starts scores = held * transpose(one matrix of the tile)
//   weights_of          gives scores in the form that `blend` takes
//   blend               starts sums += weights * one matrix of the tile
//   await_scores        ends those, and the blends before them
//   await_earlier_scores   likewise, but leaves the last one running
//   await_sums          ends the blends
//   combine_rows        gives every work-item the largest, or the sum, of each of its rows
//
// It may also replace what is under an #ifndef below. The hooks there mark the points of a share's
// work at which warps that run apart have to signal to each other.
//
// Parameters: WANTS_ and the name of the one kernel to build. MASK, the mask's storage type, if
// there is one. MASK_ADDS, unless that is bool. MASK_HAS_ROWS, unless all queries share one.
// DROPS, for dropout. DSCORES, the storage type of the scores' gradient, if that is wanted.
// ONE_TILE, if that holds all the keys. FOR_KEYS and FOR_VALUES, the gradients that `pass_to_keys`
// finds.

typedef JOIN(REAL, RUN) Run;

#define HALF_OF_LARGEST JOIN(HALF_OF_LARGEST_, REAL)
#define HALF_OF_LARGEST_float 0x1p127f
#define HALF_OF_LARGEST_double 0x1p1023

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

INLINE Rows rows_of(__global bits* matrix, Layout layout, Share share, int count, int width) {
  const long start =
      share.sample * layout.batch + share.head * layout.head + share.top * layout.row;
  return (Rows){matrix + layout.offset + start, layout.row, count - share.top, width};
}

#define QUERY_ROWS(name, share) rows_of(name, name##_layout, share, sizes.queries, sizes.width)
#define KEY_ROWS(name, share) rows_of(name, name##_layout, share, sizes.keys, sizes.width)

// Backward, a score's weight is WEIGHT(score, statistics). Only under a mask that adds are the two
// terms of the log_sum kept apart.
#if defined(MASK) && MASK_ADDS
#define STATISTICS_FROM(first, second, mean) (Statistics)(first, mean, second, 0)
#define WEIGHT(score, statistics) two_to_the(((score) - (statistics).x) - (statistics).z)
#define STATISTICS_AT(own) (Statistics)((own)[0], (own)[2], (own)[4], 0)
#else
#define STATISTICS_FROM(first, second, mean) (Statistics)((first) + (second), mean)
#define WEIGHT(score, statistics) two_to_the((score) - (statistics).x)
#define STATISTICS_AT(own) (Statistics)((own)[0], (own)[2])
#endif

// In memory, those of two adjacent queries are interleaved, so that one load takes a term of both.
#define STATISTICS_START(query) ((query) / 2 * 2 * vec_step(Statistics) + (query) % 2)

INLINE void put_statistics(__global Statistics* all, uint query, Statistics own) {
  FOR_EACH(i, vec_step(Statistics))
  ((__global real*)all)[STATISTICS_START(query) + 2 * i] = ((real*)&own)[i];
}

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

// By default a work-group has one share, and all its work-items both fetch and multiply.
#ifndef FOR_EACH_SHARE
#define FEED_PARAMETERS
#define FOR_EACH_SHARE(share, statistics) const Share share = share_of(sizes, group_number(ITEMS));
#define own_run(which, rows, row, column) \
  (is_inside(rows, row, column) ? LOAD(IN, REAL, RUN, address_in(rows, row, column), 0) : (Run)0)
#define before_tiles()
#define after_starting_scores()
#define before_blends()
#define after_tiles()
#define let_go(held)
#endif

#ifndef store
INLINE void store(Rows rows, const real sums[SUMS], const real factors[ROWS]) {
  FOR_EACH(run, SUMS / RUN) {
    const int i = run * RUN, row = own_row(ROW_OF(i)), column = sum_column(i);
    const Run values = RUN_FROM(sums, i) * factors[ROW_OF(i)];
    if (is_inside(rows, row, column))
      STORE(IN, REAL, RUN, address_in(rows, row, column), 0, values);
  }
}
#endif

INLINE void store_scaled(Rows rows, const real sums[SUMS], real factor) {
  real factors[ROWS];
  FOR_EACH(r, ROWS) factors[r] = factor;
  store(rows, sums, factors);
}

// The place of score i in its block.
#define QUERY_IN_BLOCK(i) (OWN_ARE_KEYS ? score_column(i) : own_row(ROW_OF(i)))
#define KEY_IN_BLOCK(i) (OWN_ARE_KEYS ? own_row(ROW_OF(i)) : score_column(i))

#ifdef MASK
typedef JOIN(bits_, MASK) MaskBits;

// For the queries from `queries` on, against the keys from `first_key` on. This comes before the
// wait for their scores, which then hides the wait for memory. The mask's keys are adjacent.
INLINE void load_mask(MaskBits terms[SCORES], Share queries, int first_key, Sizes sizes,
                      __global void* mask, Layout layout) {
  const __global MaskBits* corner = (__global MaskBits*)mask + layout.offset +
                                    queries.sample * layout.batch + queries.head * layout.head +
                                    queries.top * layout.row + first_key;
  const size_t pitch = MASK_HAS_ROWS ? (uint)layout.row : 0;
  const int last_query = sizes.queries - 1 - queries.top, last_key = sizes.keys - 1 - first_key;
  if (last_key >= (OWN_ARE_KEYS ? OWN_ROWS : TILE_ROWS) - 1) {
    FOR_EACH(i, SCORES)
    terms[i] = (corner + min(QUERY_IN_BLOCK(i), last_query) * pitch)[KEY_IN_BLOCK(i)];
  } else {
    FOR_EACH(i, SCORES)
    terms[i] =
        (corner + min(QUERY_IN_BLOCK(i), last_query) * pitch)[min(KEY_IN_BLOCK(i), last_key)];
  }
}

#define LOAD_MASK(queries, first_key) \
  MaskBits terms[SCORES];             \
  load_mask(terms, queries, first_key, sizes, mask, mask_layout)
#else
typedef uchar MaskBits;
#define LOAD_MASK(queries, first_key) const MaskBits* terms = 0
#endif

// Makes powers of two of those scores. The ones that are hidden become -infinity.
INLINE void hide(real scores[SCORES], Share queries, int first_key, Sizes sizes, real scale,
                 const MaskBits* terms) {
  FOR_EACH(i, SCORES) scores[i] *= scale * LOG2_E;
#ifdef MASK
  FOR_EACH(i, SCORES) {
    const real value = UNPACK(MASK, REAL, , terms[i]);
    // The lowest number, a common mask, must not overflow.
    const real term = value < -HALF_OF_LARGEST && value > -INFINITY ? -HALF_OF_LARGEST : value;
    scores[i] = MASK_ADDS ? scores[i] + term * LOG2_E : value != 0 ? scores[i] : -INFINITY;
  }
#endif
  // Keys past the end need no hiding if they are own rows, which are then not stored.
  const int last_key = first_key + (OWN_ARE_KEYS ? OWN_ROWS : TILE_ROWS) - 1;
  if ((OWN_ARE_KEYS || last_key < sizes.keys) && last_key - queries.top <= sizes.causal_offset)
    return;
  const int diagonal = clamp((long)queries.top + sizes.causal_offset - first_key, -1024L, 1024L);
  int edges[ROWS];  // The first column that a row sees, or the last.
  FOR_EACH(r, ROWS) {
    edges[r] = OWN_ARE_KEYS ? own_row(r) - diagonal
                            : min(own_row(r) + diagonal, sizes.keys - 1 - first_key);
    edges[r] -= score_column(0);
  }
  FOR_EACH(i, SCORES) {
    if (OWN_ARE_KEYS ? SCORE_OFFSET(i) < edges[ROW_OF(i)] : SCORE_OFFSET(i) > edges[ROW_OF(i)])
      scores[i] = -INFINITY;
  }
}

#define HIDE(queries, first_key) hide(scores, queries, first_key, sizes, scale, terms)

#ifndef SKIP_UNTIL_RETARGETED  // From nvidia/hopper.cl.
#define SKIP_UNTIL_RETARGETED
#endif
#define KERNEL LARGE_KERNEL(ITEMS)
#define BEGIN_KERNEL                                                \
  __local Shared memory __attribute__((aligned(SHARED_ALIGNMENT))); \
  __local Shared* shared = &memory;                                 \
  SKIP_UNTIL_RETARGETED

// ---- For the kernels that keep queries ----

#define KEY_TILE(keys, step) ((Tile){{KEY_ROWS(k, keys), KEY_ROWS(v, keys)}, 0, step})
#if DROPS
#define DROP(values)                 \
  const uint2 seed = SEED_OF(share); \
  FOR_EACH(i, SCORES)                \
  values[i] *= DROPPED(seed, share.top + own_row(ROW_OF(i)), keys.top + score_column(i))
#else
#define DROP(values)
#endif

#if defined(WANTS_attend)

#define PLACE_OF(query) \
  ((head_number(sizes, share) * sizes.queries + (query)) * (SPLITS ? sizes.parts : 1) + share.part)

// If it SPLITS, `y` is the partial results of ops/attention_parts.cl, and `log_sums` are theirs.
KERNEL attend(ATTENTION_PARAMETERS, MATRIX(y) FEED_PARAMETERS) {
  BEGIN_KERNEL;
  FOR_EACH_SHARE(share, 0) {
    Walk walk = walk_of(sizes, share);
    if (walk.steps > 0) fetch(shared, KEY_TILE(walk.next, 0), false);
    const Held queries = hold(0, QUERY_ROWS(q, share));

    // The weights are relative to the largest score so far, and the sums are corrected as that
    // grows.
    real sums[SUMS], largest[ROWS], totals[ROWS];
    clear(sums);
    FOR_EACH(r, ROWS) largest[r] = -INFINITY, totals[r] = 0;
    before_tiles();
    for (int step = 0; step < walk.steps; ++step) {
      const Share keys = take_step(sizes, &walk);
      Tile tile = KEY_TILE(keys, step);
      real scores[SCORES], shifts[ROWS], corrections[ROWS];
      await_tile(tile);
      if (step + 1 < walk.steps) fetch(shared, KEY_TILE(walk.next, step + 1), false);
      score(shared, scores, queries, tile, 0);
      after_starting_scores();
      LOAD_MASK(share, keys.top);
      await_scores(scores);
      HIDE(share, keys.top);

      // fmax drops a NaN, but it reaches the total.
      FOR_EACH(r, ROWS) shifts[r] = largest[r];
      FOR_EACH(i, SCORES) shifts[ROW_OF(i)] = fmax(shifts[ROW_OF(i)], scores[i]);
      combine_rows(shared, shifts, true);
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
      const Weights weights = weights_of(scores);
      before_blends();
      blend(shared, sums, weights, tile, 1);
    }
    after_tiles();
    let_go(queries);
    await_sums(sums);
#ifdef join_strips  // If teams have shared the keys out, one of them takes over their results.
    if (!join_strips(shared, sums, largest, totals)) return;
#endif

    combine_rows(shared, totals, false);
    real factors[ROWS];
    FOR_EACH(r, ROWS) {
      const int query = share.top + own_row(r);
      factors[r] = totals[r] == 0 ? 0 : 1 / totals[r];
      __global real* pair = log_sums + log_sums_offset + 2 * PLACE_OF(query);
      if (score_column(0) == 0 && query < sizes.queries) {
        pair[0] = totals[r] == 0 ? INFINITY : largest[r];
        pair[1] = totals[r] == 0 ? 0 : log2(totals[r]);
      }
    }
#if SPLITS
    FOR_EACH(run, SUMS / RUN) {
      const int i = run * RUN, query = share.top + own_row(ROW_OF(i));
      if (query < sizes.queries)
        *(__global Run*)((__global real*)y + PLACE_OF(query) * HEAD + sum_column(i)) =
            RUN_FROM(sums, i) * factors[ROW_OF(i)];
    }
#else
    store(QUERY_ROWS(y, share), sums, factors);
#endif
  }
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
                       MATRIX(dq) DSCORES_PARAMETERS FEED_PARAMETERS) {
  BEGIN_KERNEL;
  FOR_EACH_SHARE(share, 0) {
    Walk walk = walk_of(sizes, share);
    if (walk.steps > 0) fetch(shared, KEY_TILE(walk.next, 0), false);
    real2 pairs[ROWS];
    FOR_EACH(r, ROWS) {
      const __global real* pair = log_sums + log_sums_offset +
                                  2 * (head_number(sizes, share) * sizes.queries +
                                       min(share.top + own_row(r), sizes.queries - 1));
      pairs[r] = (real2)(pair[0], pair[1]);
    }
    const Rows given = QUERY_ROWS(dy, share), results = QUERY_ROWS(y, share);
    const Held queries = hold(0, QUERY_ROWS(q, share)), result_slopes = hold(1, given);

    real means[ROWS];
    FOR_EACH(r, ROWS) means[r] = 0;
    FOR_EACH(run, SUMS / RUN) {
      const int i = run * RUN, row = own_row(ROW_OF(i)), column = sum_column(i);
      means[ROW_OF(i)] += dot(own_run(1, given, row, column), own_run(2, results, row, column));
    }
    combine_rows(shared, means, false);
    __global Statistics* own_statistics =
        statistics + head_number(sizes, share) * sizes.padded_queries + share.top;
    Statistics own[ROWS];
    FOR_EACH(r, ROWS) {
      const bool exists = share.top + own_row(r) < sizes.queries;
      own[r] = STATISTICS_FROM(exists ? pairs[r].x : INFINITY, pairs[r].y, means[r]);
      if (score_column(0) == 0) put_statistics(own_statistics, own_row(r), own[r]);
    }

    real sums[SUMS];
    clear(sums);
    before_tiles();
    for (int step = 0; step < walk.steps; ++step) {
      const Share keys = take_step(sizes, &walk);
      Tile tile = KEY_TILE(keys, step);
      real scores[SCORES], slopes[SCORES];
      await_tile(tile);
      if (step + 1 < walk.steps) fetch(shared, KEY_TILE(walk.next, step + 1), false);
      score(shared, scores, queries, tile, 0);
      score(shared, slopes, result_slopes, tile, 1);
      after_starting_scores();
      LOAD_MASK(share, keys.top);
      await_earlier_scores(scores);
      HIDE(share, keys.top);
      FOR_EACH(i, SCORES) scores[i] = WEIGHT(scores[i], own[ROW_OF(i)]);
      await_scores(slopes);
      DROP(slopes);
#if ONE_TILE
      // With a whole row in hand, take back what rounding y and the mean lost. Where one key has
      // nearly all the weight, that is most of the gradient.
      real excesses[ROWS];
      FOR_EACH(r, ROWS) excesses[r] = 0;
      FOR_EACH(i, SCORES) excesses[ROW_OF(i)] += scores[i] * (slopes[i] -= means[ROW_OF(i)]);
      combine_rows(shared, excesses, false);
      FOR_EACH(i, SCORES) slopes[i] = scores[i] * (slopes[i] - excesses[ROW_OF(i)]);
      FOR_EACH(r, ROWS) {
        own[r].y += excesses[r];
        if (score_column(0) == 0) put_statistics(own_statistics, own_row(r), own[r]);
      }
#else
      FOR_EACH(i, SCORES) slopes[i] = scores[i] * (slopes[i] - means[ROW_OF(i)]);
#endif
#ifdef DSCORES
      FOR_EACH(i, SCORES) {
        const int query = share.top + own_row(ROW_OF(i)), key = keys.top + score_column(i);
        const long row = head_number(sizes, share) * sizes.queries + query;
        if (query < sizes.queries && key < sizes.keys)
          STORE(DSCORES, REAL, , dscores, dscores_offset + row * sizes.keys + key, slopes[i]);
      }
#endif
      const Weights weights = weights_of(slopes);
      before_blends();
      blend(shared, sums, weights, tile, 0);
    }
    after_tiles();
    let_go(queries);
    let_go(result_slopes);
    await_sums(sums);
    store_scaled(QUERY_ROWS(dq, share), sums, scale);
  }
}

#elif defined(WANTS_pass_to_keys)

#define QUERY_TILE(queries, step)                                                          \
  ((Tile){{QUERY_ROWS(q, queries), QUERY_ROWS(dy, queries)},                               \
          statistics + head_number(sizes, queries) * sizes.padded_queries + (queries).top, \
          step})

KERNEL pass_to_keys(ATTENTION_PARAMETERS, MATRIX(dy), const __global Statistics* statistics,
                    MATRIX(dk), MATRIX(dv) FEED_PARAMETERS) {
  BEGIN_KERNEL;
  FOR_EACH_SHARE(share, statistics) {
    Walk walk = walk_of(sizes, share);
    if (walk.steps > 0) fetch(shared, QUERY_TILE(walk.next, 0), true);
    const Held keys = hold(0, KEY_ROWS(k, share)), values = hold(1, KEY_ROWS(v, share));

    real by_keys[SUMS], by_values[SUMS];
    clear(by_keys);
    clear(by_values);
    before_tiles();
    for (int step = 0; step < walk.steps; ++step) {
      const Share queries = take_step(sizes, &walk);
      Tile tile = QUERY_TILE(queries, step);
      real scores[SCORES], slopes[SCORES];
      await_tile(tile);
      if (step + 1 < walk.steps) fetch(shared, QUERY_TILE(walk.next, step + 1), true);
      score(shared, scores, keys, tile, 0);
      if (FOR_KEYS) score(shared, slopes, values, tile, 1);
      after_starting_scores();
      LOAD_MASK(queries, share.top);
      if (FOR_KEYS) await_earlier_scores(scores);
      if (!FOR_KEYS) await_scores(scores);
      HIDE(queries, share.top);
      // score_column(0) is even unless every offset is.
#define STATISTICS(i)                                                                   \
  STATISTICS_AT(statistics_of(shared, tile) + STATISTICS_START((uint)score_column(0)) + \
                STATISTICS_START(SCORE_OFFSET(i)))
      FOR_EACH(i, SCORES) scores[i] = WEIGHT(scores[i], STATISTICS(i));
      if (FOR_KEYS) await_scores(slopes);
#if DROPS
      const uint2 seed = SEED_OF(queries);
#endif
      FOR_EACH(i, SCORES) {
#if DROPS
        const real factor =
            DROPPED(seed, queries.top + score_column(i), share.top + own_row(ROW_OF(i)));
#else
        const real factor = 1;
#endif
        if (FOR_KEYS) slopes[i] = scores[i] * (slopes[i] * factor - STATISTICS(i).y);
        scores[i] *= factor;
      }
      Weights of_values, of_keys;
      if (FOR_VALUES) of_values = weights_of(scores);
      if (FOR_KEYS) of_keys = weights_of(slopes);
      before_blends();
      if (FOR_VALUES) blend(shared, by_values, of_values, tile, 1);
      if (FOR_KEYS) blend(shared, by_keys, of_keys, tile, 0);
    }
    after_tiles();
    let_go(keys);
    if (FOR_KEYS) let_go(values);
    if (FOR_VALUES) await_sums(by_values);
    if (FOR_KEYS) await_sums(by_keys);
    if (FOR_KEYS) store_scaled(KEY_ROWS(dk, share), by_keys, scale);
    if (FOR_VALUES) store_scaled(KEY_ROWS(dv, share), by_values, 1);
  }
}

#endif
