// How attention is cut into shares. A share keeps OWN_ROWS rows of one head, and the other side
// streams past them, TILE_ROWS at a time. Follows ops/attention_layout.cl.
//
// Parameters: SPLITS, if the keys are cut into parts, each with shares of its own.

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
  int parts, part_length;  // Of the keys. The length is whole tiles.
} Sizes;

typedef struct {
  int sample, head;
  int top;  // Its first row.
  int part;
} Share;

#define OWN_ARE_KEYS (FOR_KEYS || FOR_VALUES)

INLINE uint shares_of_a_head(Sizes sizes) {
  return ((uint)(OWN_ARE_KEYS ? sizes.keys : sizes.padded_queries) + OWN_ROWS - 1) / OWN_ROWS;
}

INLINE uint own_heads(Sizes sizes) { return OWN_ARE_KEYS ? sizes.key_heads : sizes.heads; }

// Shares take a band of heads at a time, so that its tiles stay in the cache. In a band, they start
// with the rows that have the most to do under a causal mask.
INLINE Share share_of(Sizes sizes, uint number) {
  const uint part = SPLITS ? number % sizes.parts : 0;
  if (SPLITS) number /= sizes.parts;
  const uint heads = own_heads(sizes), all = sizes.batch * heads, turns = shares_of_a_head(sizes);
  const uint first = number / turns / sizes.band * sizes.band, in_band = number - first * turns;
  const uint count = min((uint)sizes.band, all - first);
  const uint head = first + in_band % count, turn = in_band / count;
  return (Share){head / heads, head % heads, (OWN_ARE_KEYS ? turn : turns - 1 - turn) * OWN_ROWS,
                 part};
}

INLINE long head_number(Sizes sizes, Share share) {
  return share.sample * sizes.heads + share.head;
}

// The tiles that a share needs: the keys that its queries see, or the queries that see its keys, in
// all the heads that have those.
typedef struct {
  Share next;
  int first_top, steps;
} Walk;

INLINE Walk walk_of(Sizes sizes, Share share) {
  const int sharers = sizes.heads / sizes.key_heads;
  if (!OWN_ARE_KEYS) {
    const int seen = clamp((long)share.top + OWN_ROWS + sizes.causal_offset, 0L, (long)sizes.keys);
    const int begin = share.part * sizes.part_length;
    const int length = SPLITS ? clamp(seen - begin, 0, sizes.part_length) : seen;
    return (Walk){
        {share.sample, share.head / sharers, begin}, 0, (length + TILE_ROWS - 1) / TILE_ROWS};
  }
  const int first =
      clamp((long)share.top - sizes.causal_offset, 0L, (long)sizes.queries) / TILE_ROWS;
  return (Walk){{share.sample, share.head * sharers, first * TILE_ROWS},
                first * TILE_ROWS,
                ((sizes.queries + TILE_ROWS - 1) / TILE_ROWS - first) * sharers};
}

INLINE Share take_step(Sizes sizes, Walk* walk) {
  const Share tile = walk->next;
  walk->next.top += TILE_ROWS;
  if (OWN_ARE_KEYS && walk->next.top >= sizes.queries)
    walk->next.top = walk->first_top, ++walk->next.head;
  return tile;
}
