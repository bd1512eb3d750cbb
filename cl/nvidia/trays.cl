// How a warpgroup of gemm_wgmma.cl hands its 64 rows of a tile to the warps that run the epilogue.
// They lie in a tray of local memory, which has room for them only once they are rounded to halves.
// Follows wgmma.cl and patches.cl.
//
// Work split: the finishing warps take each tray's runs of pieces in turn. With the producers, they
// make two warpgroups.

#define PRODUCER_WARPS (HAS_IM2COL ? WARPGROUP_WARPS : 1)
#define FINISHERS (ROUNDS_EARLY ? 2 * WARPGROUP_WARPS - PRODUCER_WARPS : 0)

#if ROUNDS_EARLY

#define TRAY_PATCHES ((TILE_N + PATCH_COLUMNS - 1) / PATCH_COLUMNS)
#define TRAY_WARPS (WARPGROUP_WARPS + FINISHERS)

typedef struct {
  Patched patches[WARPGROUP_WARPS][TRAY_PATCHES][PATCH_SIZE];
  float biases[TILE_N];  // These go the other way.
  ulong full;            // An mbarrier, so that the finishers need not wait for each other.
} __attribute__((aligned(CHUNK_BYTES))) Tray;

INLINE uint tray_is_free(uint tray) { return 1 + tray; }

INLINE void fill_tray(__local Tray* tray, uint warp, float sums[TILE_N / 2], float alpha) {
  if (alpha != 1) {
#pragma unroll
    for (int i = 0; i < TILE_N / 2; ++i) sums[i] *= alpha;
  }
  AWAIT_SIGNAL(tray_is_free(warp / WARPGROUP_WARPS), TRAY_WARPS);
  const uint lane = lane_number();
#pragma unroll
  for (int column = 0; column < TILE_N; column += 16) {
    uint pairs[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float2 pair = (float2)(sums[column / 2 + 2 * i], sums[column / 2 + 2 * i + 1]);
#ifdef BIAS
      pair += *(__local float2*)(tray->biases + column + i / 2 * 8 + lane % 4 * 2);
#endif
      pairs[i] = rounded_pair(pair);
    }
    __local Patched* patch = tray->patches[warp % WARPGROUP_WARPS][column / PATCH_COLUMNS];
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
        :
        : "r"(shared_address(in_patch(patch, lane % 16, column % PATCH_COLUMNS + lane / 16 * 8))),
          "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
        : "memory");
  }
  mbarrier_arrive(shared_address(&tray->full));
}

#define FINISHING_ITEMS (FINISHERS * WARP_SIZE)

// A finisher's pieces of a tile's biases.
#define BIAS_TURNS ((TILE_N / WIDTH + FINISHING_ITEMS - 1) / FINISHING_ITEMS)
typedef struct {
  Piece pieces[BIAS_TURNS];
} Biases;

INLINE Biases load_biases(BUFFERS const Arguments arguments, Sizes sizes, Share share, uint item) {
  Biases biases;
#ifdef BIAS
#pragma unroll
  for (int turn = 0; turn < BIAS_TURNS; ++turn) {
    const int column = min((turn * FINISHING_ITEMS + item) * WIDTH, TILE_N - (uint)WIDTH);
    index_t at[OPERANDS];
    locate_in_c(arguments, share.batch, 0, min(share.left + column, sizes.n - WIDTH), at);
    const Piece accumulator = 0;
    COMPUTE  // The compiler drops what BIAS does not rest on.
        biases.pieces[turn] = BIAS;
  }
#endif
  return biases;
}

INLINE void offer_tray(__local Tray* trays, uint tray, Biases biases, uint item) {
#ifdef BIAS
#pragma unroll
  for (int turn = 0; turn < BIAS_TURNS; ++turn) {
    const uint piece = turn * FINISHING_ITEMS + item;
    if (piece < TILE_N / WIDTH) ((__local Piece*)trays[tray].biases)[piece] = biases.pieces[turn];
  }
#endif
  GIVE_SIGNAL(tray_is_free(tray), TRAY_WARPS);
}

// So few warps could not keep enough loads in flight to hide the memory's latency.
#define PREFETCHED_COLUMNS 32
#define PREFETCH(S, buffer, i) prefetch_line(&ELEMENT(S, , buffer, i))

INLINE void prefetch_inputs(BUFFERS const Arguments arguments, Sizes sizes, Share share,
                            uint item) {
  const uint in_a_row = (TILE_N + PREFETCHED_COLUMNS - 1) / PREFETCHED_COLUMNS;
#pragma unroll 1
  for (uint i = item; i < TILE_M * in_a_row; i += FINISHING_ITEMS) {
    const int row = share.top + i / in_a_row,
              column = share.left + i % in_a_row * PREFETCHED_COLUMNS;
    index_t at[OPERANDS];
    locate_in_c(arguments, share.batch, min(row, sizes.m - 1), min(column, sizes.n - WIDTH), at);
    PREFETCH_INPUTS
  }
}

// A short formula has the registers for more pieces at a time.
#if NODES <= 16
#define RUN_PIECES 8
#define DELIVER_RUN(i) \
  DELIVER_AROUND(      \
      i, DELIVER_AROUND(i + 1, DELIVER_AROUND(i + 2, DELIVER_AROUND(i + 3, DELIVER_FOUR(i + 4)))))
#else
#define RUN_PIECES 4
#define DELIVER_RUN DELIVER_FOUR
#endif

INLINE void finish_trays(EPILOGUE_PARAMETERS, __local Tray* trays, uint warp) {
  const uint item = warp * WARP_SIZE + lane_number(), count = share_count(sizes);
  const uint runs_of_a_patch = PIECES_PER_LANE / RUN_PIECES,
             runs = WARPGROUP_WARPS * TRAY_PATCHES * runs_of_a_patch;
  Share next = share_of(sizes, get_group_id(0));
  Biases biases = load_biases(BUFFER_NAMES arguments, sizes, next, item);
  for (uint tray = 0; tray < TILE_M / WGMMA_M; ++tray) offer_tray(trays, tray, biases, item);
  uint run = warp;
  for (uint number = get_group_id(0), turn = 0; number < count; ++turn) {
    const Share share = next;
    number += get_num_groups(0);
    next = share_of(sizes, min(number, count - 1));
    biases = load_biases(BUFFER_NAMES arguments, sizes, next, item);
#pragma unroll 1
    for (uint tray = 0; tray < TILE_M / WGMMA_M; ++tray, run -= runs) {
      // The sums may take any time, but each step of them has its own bound.
      mbarrier_wait_unbounded(shared_address(&trays[tray].full), turn % 2);
      if (tray == 0) prefetch_inputs(BUFFER_NAMES arguments, sizes, share, item);
#pragma unroll 1
      for (; run < runs; run += FINISHERS) {
        const uint across = run % TRAY_PATCHES, down = run / TRAY_PATCHES / runs_of_a_patch;
        __local Patched* patch = trays[tray].patches[down][across];
        const int top = share.top + tray * WGMMA_M + down * PATCH_ROWS,
                  left = share.left + across * PATCH_COLUMNS;
        const uint first = run / TRAY_PATCHES % runs_of_a_patch * RUN_PIECES;
        if (top < sizes.m && left < sizes.n) DELIVER_RUN(first)
      }
      if (number < count) offer_tray(trays, tray, biases, item);
    }
  }
}

#endif
