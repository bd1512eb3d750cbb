// Gemm for Hopper. Follows wgmma.cl, patches.cl, trays.cl and gemm/tiled.cl,
// which has the layout and most parameters. The rows of A and B must start on 16-byte boundaries.
//
// Work split: one producer thread keeps a ring of slices filled by TMA, and consumer warpgroups
// multiply them with wgmma, 64 rows of the tile each. If it ROUNDS_EARLY, they hand their sums to
// other warps, which run the epilogue under the next tile's sums. Work-groups loop over shares, so
// any number of them may be launched. An im2col operand, which has 16-bit elements, is copied by a
// whole warpgroup of producers.
//
// Parameters: TILE_M is 64 or 128, and TILE_N a multiple of 16 up to 256. TILE_K is a box's row.
// REST_OF_N is TILE_N - 128. The ring has STAGES slices, or as many as the trays leave room for.

#define SUMS (TILE_N / 2)
#define CONSUMERS (TILE_M / WGMMA_M)
#define CONSUMER_WARPS (CONSUMERS * WARPGROUP_WARPS)
#define FIRST_PRODUCER_WARP (CONSUMER_WARPS + FINISHERS)
#define ITEMS ((FIRST_PRODUCER_WARP + PRODUCER_WARPS) * WARP_SIZE)
#define COPIERS (HAS_IM2COL ? WARPGROUP_SIZE : 0)

// Four warpgroups start with 128 registers for each work-item. ptxas refuses a wgmma whose sums do
// not fit in those, so the widest takes two.
#define MOVES_REGISTERS (ITEMS == 4 * WARPGROUP_SIZE && TILE_N > 192)

#define A_BOXES (TILE_M / BOX_ROWS)
#define B_BOXES ((TILE_N + BOX_ROWS - 1) / BOX_ROWS)
#define STAGE_BYTES ((A_BOXES + B_BOXES) * BOX_BYTES)
#define STAGES_WITH_ROOM ((222 * 1024 - A_BOXES * B_BOXES * BOX_BYTES) / STAGE_BYTES)
#define RING (ROUNDS_EARLY && STAGES_WITH_ROOM < STAGES ? STAGES_WITH_ROOM : STAGES)

typedef struct {
  uchar stages[RING][STAGE_BYTES];
  bits ones[SWIZZLE_BYTES / IN_BYTES];  // Their product with A is its row sums.
#if ROUNDS_EARLY
  Tray trays[CONSUMERS];
#else
  float patches[CONSUMER_WARPS][PATCH_SIZE];
#endif
  ulong full[RING];   // mbarriers: the stage's bytes have arrived
  ulong empty[RING];  // mbarriers: every consumer warp is done with the stage
} Shared;

// Loads a slice of `count` boxes of an operand. `at` is (p, i, batch).
INLINE void load_boxes(uint boxes, int count, const __global TensorMap* map, bool k_major, int3 at,
                       uint mbarrier) {
#pragma unroll
  for (int i = 0; i < count; ++i, at.y += BOX_ROWS) {
    tma_load(boxes + i * BOX_BYTES, map, (int4)(k_major ? at.xy : at.yx, 0, at.z), mbarrier);
  }
}

#if HAS_IM2COL
// Fills boxes as TMA would, each of their rows with a pixel's terms, and then arrives.
INLINE void copy_im2col_boxes(uint boxes, const __global bits* images, Im2col im2col, Sizes sizes,
                              Share share, int p, uint mbarrier) {
  const uint per_row = TILE_K / IM2COL_RUN, copier = (uint)get_local_id(0) % COPIERS;
  const uint along = copier % per_row * IM2COL_RUN;
#pragma unroll
  for (int box = 0; box < (A_IS_IM2COL ? A_BOXES : B_BOXES); ++box) {
    const int first = (A_IS_IM2COL ? share.top : share.left) + box * BOX_ROWS;
#pragma unroll
    for (uint done = 0; done < BOX_ROWS; done += COPIERS / per_row) {
      const uint row = done + copier / per_row;
      const uint swizzled = along * IN_BYTES ^ copier / per_row % 8 * CHUNK_BYTES;
      start_copy(boxes + box * BOX_BYTES + row * ROW_BYTES + swizzled, images,
                 find_im2col(im2col, sizes, first + (A_IS_IM2COL ? row : along),
                             p + (A_IS_IM2COL ? along : row), share.end));
    }
  }
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" : : "r"(mbarrier) : "memory");
}
#endif

// `turn` counts stages across shares, so the next tile loads while the consumers finish this one.
INLINE void produce(__local Shared* shared, const __global TensorMap* maps, ushort8 places,
                    Sizes sizes, Operand a_layout, Operand b_layout,
                    const __global bits* images IM2COL_PARAMETER) {
  const bool leads = get_local_id(0) == FIRST_PRODUCER_WARP * WARP_SIZE;
  if (!HAS_IM2COL && !leads) return;
  if (leads && !A_IS_IM2COL) acquire_map(maps + places.s0);
  if (leads && !B_IS_IM2COL) acquire_map(maps + places.s1);
  const int a_boxes = A_IS_IM2COL ? 0 : A_BOXES, b_boxes = B_IS_IM2COL ? 0 : B_BOXES;
  uint turn = 0;
  for (uint number = get_group_id(0); number < share_count(sizes); number += get_num_groups(0)) {
    const Share share = share_of(sizes, number);
    for (int p = share.begin; p < share.end; p += TILE_K, ++turn) {
      const uint boxes = shared_address(shared->stages[turn % RING]);
      const uint full = shared_address(&shared->full[turn % RING]);
      mbarrier_wait(shared_address(&shared->empty[turn % RING]), (turn / RING + 1) % 2);
      if (leads) {
        mbarrier_arrive_expecting(full, (a_boxes + b_boxes) * BOX_BYTES);
        load_boxes(boxes, a_boxes, maps + places.s0, A_K_MAJOR,
                   (int3)(p, share.top, a_layout.batch_step != 0 ? share.batch : 0), full);
        load_boxes(boxes + A_BOXES * BOX_BYTES, b_boxes, maps + places.s1, B_K_MAJOR,
                   (int3)(p, share.left, b_layout.batch_step != 0 ? share.batch : 0), full);
      }
#if HAS_IM2COL
      const Operand layout = A_IS_IM2COL ? a_layout : b_layout;
      copy_im2col_boxes(boxes + a_boxes * BOX_BYTES,
                        images + layout.offset + share.batch * layout.batch_step, im2col, sizes,
                        share, p, full);
#endif
    }
  }
  if (HAS_IM2COL) asm volatile("cp.async.wait_all;" : : : "memory");
}

INLINE void release_stage(__local Shared* shared, uint turn) {
  if (lane_number() == 0) mbarrier_arrive(shared_address(&shared->empty[turn % RING]));
}

// Leaves the product of a warpgroup's rows in `sums`, and returns the next turn. `totals` is a
// fragment, in each column of which their row sums end up if `sums_rows`.
INLINE uint multiply(__local Shared* shared, uint consumer, Share share, uint turn,
                     float sums[SUMS], float totals[4], bool sums_rows) {
  // The first wgmma could overwrite them, but then the formula would not get their registers.
#pragma unroll
  for (int i = 0; i < SUMS; ++i) sums[i] = 0;
  for (int p = share.begin; p < share.end; p += TILE_K, ++turn) {
    const uint boxes = shared_address(shared->stages[turn % RING]);
    mbarrier_wait(shared_address(&shared->full[turn % RING]), turn / RING % 2);
    if (HAS_IM2COL) fence_async_proxy();
    wgmma_begin_group();
#pragma unroll
    for (int slice = 0; slice < ROW_BYTES / WGMMA_K_BYTES; ++slice) {
      const uint a = wgmma_descriptor(boxes + consumer * BOX_BYTES, BOX_BYTES, A_K_MAJOR, slice);
      const uint b = wgmma_descriptor(boxes + A_BOXES * BOX_BYTES, BOX_BYTES, B_K_MAJOR, slice);
      const uint ones = wgmma_descriptor(shared_address(shared->ones), BOX_BYTES, true, 0);
#if MOVES_REGISTERS
      WGMMA(128, sums, true, a, A_K_MAJOR, b, B_K_MAJOR);
      WGMMA(REST_OF_N, (sums + 64), true, a, A_K_MAJOR, b + 2 * BOX_BYTES / CHUNK_BYTES, B_K_MAJOR);
#else
      WGMMA(TILE_N, sums, true, a, A_K_MAJOR, b, B_K_MAJOR);
#endif
      if (sums_rows) WGMMA(8, totals, true, a, A_K_MAJOR, ones, true);
    }
    wgmma_end_group();
    // One group stays in flight to keep the tensor cores busy, so stages are freed a turn late.
    wgmma_wait_for_all_but_last();
    if (p > share.begin) release_stage(shared, turn - 1);
  }
  wgmma_wait_for_all();
  SETTLE_SUMS(TILE_N, sums);
  if (sums_rows) SETTLE_SUMS(8, totals);
  release_stage(shared, turn - 1);
  return turn;
}

// A and B are reached through the maps only, but they are arguments too, so that the OpenCL runtime
// knows that the launch uses them.
__kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void gemm(
    GEMM_PARAMETERS, const __global TensorMap* maps, ushort8 places) {
  // Far more than the 48 KB that the driver reports: allowed for a static variable only.
  __local Shared shared __attribute__((aligned(SWIZZLE_BYTES)));
  SKIP_UNTIL_RETARGETED;

  if (get_local_id(0) == 0) {
    for (int stage = 0; stage < RING; ++stage) {
      mbarrier_init(shared_address(&shared.full[stage]), 1 + COPIERS);
      mbarrier_init(shared_address(&shared.empty[stage]), CONSUMER_WARPS);
    }
#if ROUNDS_EARLY
    for (int i = 0; i < CONSUMERS; ++i)
      mbarrier_init(shared_address(&shared.trays[i].full), WARPGROUP_SIZE);
#endif
  }
#ifdef ROW_SUMS
  for (int i = get_local_id(0); i < SWIZZLE_BYTES / IN_BYTES; i += ITEMS) {
    shared.ones[i] = PACK(IN, float, , 1.0f);
  }
#endif
  fence_async_proxy();
  barrier(CLK_LOCAL_MEM_FENCE);

  const uint warp = warp_number(), consumer = warp / WARPGROUP_WARPS;
  if (warp >= CONSUMER_WARPS) {
    if (MOVES_REGISTERS) KEEP_REGISTERS(96);
    if (warp >= FIRST_PRODUCER_WARP) {
#if HAS_IM2COL
      produce(&shared, maps, places, sizes, a_layout, b_layout, A_IS_IM2COL ? a : b, im2col);
#else
      produce(&shared, maps, places, sizes, a_layout, b_layout, 0);
#endif
    } else {
#if ROUNDS_EARLY
      finish_trays(EPILOGUE_NAMES, shared.trays, warp - CONSUMER_WARPS);
#endif
    }
    return;
  }
  if (MOVES_REGISTERS) TAKE_REGISTERS(160);

  uint turn = 0;
  for (uint number = get_group_id(0); number < share_count(sizes); number += get_num_groups(0)) {
    const Share share = share_of(sizes, number);
    const int top = share.top + warp * PATCH_ROWS;
    float sums[SUMS], totals[4] = {0, 0, 0, 0};
#ifdef ROW_SUMS
    if (share.left == 0) {
      turn = multiply(&shared, consumer, share, turn, sums, totals, true);
      const int row = top + lane_number() / 4 + lane_number() % 2 * 8;
      const float total = lane_number() % 2 != 0 ? totals[2] : totals[0];
      if (lane_number() % 4 < 2) DELIVER_ROW_SUM(row, total);
    } else
#endif
      turn = multiply(&shared, consumer, share, turn, sums, totals, false);
#if ROUNDS_EARLY
    fill_tray(shared.trays + consumer, warp, sums, alpha);
#else
#pragma unroll
    for (int column = 0; column < TILE_N; column += PATCH_COLUMNS) {
#pragma unroll
      for (int j = 0; j < PATCH_COLUMNS / 8; ++j) {
        if (column + 8 * j >= TILE_N) continue;
        const float* four = sums + column / 2 + 4 * j;
        put_fragment(shared.patches[warp], j, (float4)(four[0], four[1], four[2], four[3]));
      }
      DELIVER_PATCH(shared.patches[warp], top, share.left + column);
    }
#endif
  }
}
