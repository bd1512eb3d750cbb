// How the matrices reach attention_wgmma.cl. Follows hopper.cl and attention_fragments.cl.
//
// Work split: a work-group takes the next share whenever it is ready for one. Its last warpgroup
// has one producer thread, which loads each share's own rows and its tiles by TMA, a ring of stages
// ahead of the consumer warpgroups. Those have 64 of the own rows each.
//
// Parameters: OWN_ROWS is 64 or 128, and so is TILE_ROWS. HEAD is whole boxes. The tensor maps are
// those of the tiles' two matrices, and then of the own ones.

#define CONSUMERS (OWN_ROWS / BOX_ROWS)
#define CONSUMER_WARPS (CONSUMERS * WARPGROUP_WARPS)

#if defined(WANTS_attend)
#define OWN_MATRICES 1  // q
#elif defined(WANTS_pass_to_queries)
#define OWN_MATRICES 3  // q, dy and y
#else
#define OWN_MATRICES 2  // k and v
#endif

#define OWN_BYTES (OWN_MATRICES * OWN_ROWS * HEAD * IN_BYTES)
#define STAGE_BYTES (2 * TILE_ROWS * HEAD * IN_BYTES)
#define STATISTICS_BYTES (OWN_ARE_KEYS ? TILE_ROWS * sizeof(Statistics) : 0)
#define STAGES_WITH_ROOM ((226 * 1024 - OWN_BYTES) / (STAGE_BYTES + STATISTICS_BYTES))
#define STAGES (STAGES_WITH_ROOM < 4 ? STAGES_WITH_ROOM : 4)

// Of the 168 that each work-item of three warpgroups starts with.
#define PRODUCER_REGISTERS 24
#define CONSUMER_REGISTERS 240

// The mbarriers of what the producer fills and the consumers empty.
typedef struct {
  ulong full, empty;
} Slot;

typedef struct {
  bits own[OWN_MATRICES][BOXES][OWN_ROWS][BOX_COLUMNS];
  bits stages[STAGES][2][BOXES][TILE_ROWS][BOX_COLUMNS];
  Statistics statistics[STAGES][OWN_ARE_KEYS ? TILE_ROWS : 1];
  Slot stage_slots[STAGES];
  Slot own_slot;
  Share share;  // That of the own rows. Its sample is -1 after the last.
} Shared;

// How many shares and tiles have passed.
typedef struct {
  uint shares, tiles;
} Feed;

#define FEED_PARAMETERS , __global TensorMap *maps, ushort8 places
#define statistics_of(shared, tile) ((__local real*)(shared)->statistics[(tile).step])

// Gives the mbarrier to which the bytes are to go.
INLINE uint claim(__local Slot* slot, uint uses) {
  mbarrier_wait(shared_address(&slot->empty), (uses + 1) % 2);
  return shared_address(&slot->full);
}

INLINE void await_slot(__local Slot* slot, uint uses) {
  mbarrier_wait(shared_address(&slot->full), uses % 2);
}

INLINE void release(__local Slot* slot) {
  if (lane_number() == 0) mbarrier_arrive(shared_address(&slot->empty));
}

INLINE void load_rows(__local void* boxes, int count, const __global TensorMap* map, Share rows,
                      uint mbarrier) {
  FOR_EACH(box, BOXES) FOR_EACH(down, count / BOX_ROWS) {
    tma_load(shared_address(boxes) + (box * count / BOX_ROWS + down) * BOX_BYTES, map,
             (int4)(box * BOX_COLUMNS, rows.top + down * BOX_ROWS, rows.head, rows.sample),
             mbarrier);
  }
}

INLINE void produce(__local Shared* shared, Sizes sizes,
                    const __global Statistics* statistics FEED_PARAMETERS) {
  const uint place_of[5] = {places.s0, places.s1, places.s2, places.s3, places.s4};
  FOR_EACH(i, 2 + OWN_MATRICES) acquire_map(maps + place_of[i]);
  const uint shares = sizes.batch * own_heads(sizes) * shares_of_a_head(sizes);
  Feed feed = {0, 0};
  for (uint number = get_group_id(0); number < shares; ++feed.shares) {
    const Share share = share_of(sizes, number);
    const uint own_full = claim(&shared->own_slot, feed.shares);
    shared->share = share;
    mbarrier_arrive_expecting(own_full, OWN_BYTES);
    FOR_EACH(i, OWN_MATRICES)
    load_rows(shared->own[i], OWN_ROWS, maps + place_of[2 + i], share, own_full);
    for (Walk walk = walk_of(sizes, share); walk.steps > 0; --walk.steps, ++feed.tiles) {
      const Share rows = take_step(sizes, &walk);
      const uint stage = feed.tiles % STAGES;
      const uint full = claim(shared->stage_slots + stage, feed.tiles / STAGES);
      mbarrier_arrive_expecting(full, STAGE_BYTES + STATISTICS_BYTES);
      FOR_EACH(i, 2) load_rows(shared->stages[stage][i], TILE_ROWS, maps + place_of[i], rows, full);
      if (!OWN_ARE_KEYS) continue;
      tma_load_bytes(shared_address(shared->statistics[stage]),
                     statistics + head_number(sizes, rows) * sizes.padded_queries + rows.top,
                     STATISTICS_BYTES, full);
    }
    // The count goes up once for each share, and so ends where it began.
    asm volatile("atom.global.inc.u32 %0, [%1], %2;"
                 : "=r"(number)
                 : "l"(COUNTER_OF(maps)), "r"(shares - 1)
                 : "memory");
    number += get_num_groups(0);
  }
  const uint own_full = claim(&shared->own_slot, feed.shares);
  shared->share.sample = -1;
  mbarrier_arrive(own_full);
}

INLINE void init_slots(__local Shared* shared) {
  if (get_local_id(0) <= STAGES) {
    __local Slot* slot =
        get_local_id(0) < STAGES ? shared->stage_slots + get_local_id(0) : &shared->own_slot;
    mbarrier_init(shared_address(&slot->full), 1);
    mbarrier_init(shared_address(&slot->empty), CONSUMER_WARPS);
    fence_async_proxy();
  }
  barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE bool take_share(__local Shared* shared, Feed* feed, Share* share) {
  await_slot(&shared->own_slot, feed->shares++);
  *share = (Share){uniform(shared->share.sample), uniform(shared->share.head),
                   uniform(shared->share.top)};
  return share->sample >= 0;
}
