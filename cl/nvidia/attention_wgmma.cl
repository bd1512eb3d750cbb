// The building blocks of ops/attention.cl, which describes them, for 16-bit operands on Hopper.
// Follows wgmma.cl and attention_feed.cl.
//
// Work split: two consumers take turns on the tensor cores. In its turn, one blends a tile and
// scores the next, while the other makes weights of its scores.

#if defined(MASK) || DROPS
#define IS_PLAIN false  // And so has fewer registers to spare.
#else
#define IS_PLAIN true
#endif
// Multiplying from registers leaves more of local memory's bandwidth, where there are enough.
#define HOLDS_IN_REGISTERS (HEAD <= (OWN_ARE_KEYS || !IS_PLAIN ? 64 : 128))
// Whether a tile's blends may still run when the next one's scores start.
#define OVERLAPS_STEPS (STAGES > 2 && !(FOR_KEYS && FOR_VALUES && HEAD > 64))
#define TAKES_TURNS (CONSUMERS == 2)

typedef struct {
  uint4 fragments[HOLDS_IN_REGISTERS ? HEAD / 16 : 1];
  uint boxes;
} Held;

INLINE Held held_from(__local Shared* shared, int which, uint consumer) {
  Held held;
  held.boxes = shared_address(shared->own[which][0][consumer * WGMMA_M]);
  FOR_EACH(slice, HOLDS_IN_REGISTERS ? HEAD / 16 : 0) {
    const uint row = first_row_of_warp() + lane_number() % 16,
               column = 16 * slice + lane_number() / 16 * 8;
    held.fragments[slice] =
        load_quarters(shared_address(&IN_BOXES(shared->own[which], row, column)), false);
  }
  return held;
}

// A store that never happens. Unless the fragments have a use after the loop, ptxas 13.0 gives
// their registers to a blend of the same shape, and the next step's scores are wrong.
INLINE void let_go(Held held) {
  FOR_EACH(slice, HOLDS_IN_REGISTERS ? HEAD / 16 : 0) {
    const uint4 four = held.fragments[slice];
    asm volatile(
        "{ .reg .pred p; .reg .u32 groups; mov.u32 groups, %%nctaid.x; setp.eq.u32 p, groups, 0; "
        "@p st.shared.v4.b32 [%0], {%1, %2, %3, %4}; }"
        :
        : "r"(held.boxes), "r"(four.x), "r"(four.y), "r"(four.z), "r"(four.w));
  }
}

INLINE void score(__local Shared* shared, float scores[SCORES], Held own, Tile tile, int which) {
  const uint boxes = shared_address(shared->stages[tile.step][which]);
  wgmma_begin_group();
  FOR_EACH(slice, HEAD / 16) {
    // Each box has four slices.
    const uint b = wgmma_descriptor(boxes, 0, true, slice % 4) +
                   slice / 4 * TILE_ROWS * ROW_BYTES / CHUNK_BYTES;
    if (HOLDS_IN_REGISTERS) {
      if (slice == 0) WGMMA_FROM_REGISTERS(TILE_ROWS, scores, false, own.fragments[slice], b, true);
      if (slice > 0) WGMMA_FROM_REGISTERS(TILE_ROWS, scores, true, own.fragments[slice], b, true);
    } else {
      const uint a = wgmma_descriptor(own.boxes, 0, true, slice % 4) +
                     slice / 4 * OWN_ROWS * ROW_BYTES / CHUNK_BYTES;
      if (slice == 0) WGMMA(TILE_ROWS, scores, false, a, true, b, true);
      if (slice > 0) WGMMA(TILE_ROWS, scores, true, a, true, b, true);
    }
  }
  wgmma_end_group();
}

INLINE void blend(__local Shared* shared, float sums[SUMS], Weights weights, Tile tile, int which) {
  const uint boxes = shared_address(shared->stages[tile.step][which]);
  SETTLE_SUMS(HEAD, sums);
  wgmma_begin_group();
  FOR_EACH(slice, TILE_ROWS / 16) {
    const uint b = wgmma_descriptor(boxes, TILE_ROWS * ROW_BYTES, false, slice);
    WGMMA_FROM_REGISTERS(HEAD, sums, true, weights.fragments[slice], b, false);
  }
  wgmma_end_group();
}

INLINE void release_tile(__local Shared* shared, uint tile) {
  release(shared->stage_slots + tile % STAGES);
}

// The rest are macros, since they use the kernel's `shared`, `walk` and `step`, and what the first
// declares.

#define FOR_EACH_SHARE(share, statistics)                  \
  init_slots(shared);                                      \
  const uint consumer = warp_number() / WARPGROUP_WARPS;   \
  if (consumer == CONSUMERS) {                             \
    if (CONSUMERS > 1) KEEP_REGISTERS(PRODUCER_REGISTERS); \
    if (get_local_id(0) == CONSUMERS * WARPGROUP_SIZE)     \
      produce(shared, sizes, statistics, maps, places);    \
    return;                                                \
  }                                                        \
  if (CONSUMERS > 1) TAKE_REGISTERS(CONSUMER_REGISTERS);   \
  if (consumer == 1) end_turn();                           \
  Feed feed = {0, 0};                                      \
  for (Share share; take_share(shared, &feed, &share);)

#define begin_turn() \
  if (TAKES_TURNS) AWAIT_SIGNAL(1 + consumer, CONSUMER_WARPS)
#define end_turn() \
  if (TAKES_TURNS) GIVE_SIGNAL(2 - consumer, CONSUMER_WARPS)

#define hold(which, rows) held_from(shared, which, consumer)
#define own_run(which, rows, row, column) \
  UNPACK(IN, float, 2, *(__local ushort2*)&IN_BOXES(shared->own[which], (uint)row, (uint)column))
#define fetch(shared, tile, has_statistics)

#define before_tiles()                                \
  warp_barrier();                                     \
  if (HOLDS_IN_REGISTERS) release(&shared->own_slot); \
  begin_turn()

#define await_tile(tile)                                \
  if (!OVERLAPS_STEPS) {                                \
    wgmma_wait_for_all();                               \
    if (step > 0) release_tile(shared, feed.tiles - 1); \
  }                                                     \
  if (step == 0) await_next_tile();                     \
  tile.step = uniform(feed.tiles++ % STAGES)

#define await_next_tile() await_slot(shared->stage_slots + feed.tiles % STAGES, feed.tiles / STAGES)

#define after_starting_scores() end_turn()

#define await_earlier_scores(scores) \
  do {                               \
    wgmma_wait_for_all_but_last();   \
    SETTLE_SUMS(TILE_ROWS, scores);  \
  } while (false)

#define await_scores(scores)                                              \
  do {                                                                    \
    wgmma_wait_for_all();                                                 \
    SETTLE_SUMS(TILE_ROWS, scores);                                       \
    if (OVERLAPS_STEPS && step > 0) release_tile(shared, feed.tiles - 2); \
  } while (false)

// The loop of this wait also keeps ptxas from starting the turn before the weights are made.
#define before_blends()                         \
  if (step + 1 < walk.steps) await_next_tile(); \
  begin_turn()

#define after_tiles()                                  \
  end_turn();                                          \
  if (!HOLDS_IN_REGISTERS) release(&shared->own_slot); \
  wgmma_wait_for_all();                                \
  if (walk.steps > 0) release_tile(shared, feed.tiles - 1)

#define await_sums(sums) SETTLE_SUMS(HEAD, sums)
