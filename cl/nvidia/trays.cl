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

// A run is some rows of a patch. With inputs to preload, a tray has more runs than there are
// finishers.
#define RUN_PIECES (PRELOADS || NODES > 16 ? 4 : 8)
#define RUNS_OF_A_PATCH (PIECES_PER_LANE / RUN_PIECES)
#define RUNS (WARPGROUP_WARPS * TRAY_PATCHES * RUNS_OF_A_PATCH)

typedef struct {
  uint down, across;  // Which patch of the tray.
  uint first;         // Of its pieces.
  int top, left;      // Where the patch belongs.
} Run;

INLINE Run run_of(Share share, uint tray, uint number) {
  const uint down = number / TRAY_PATCHES / RUNS_OF_A_PATCH, across = number % TRAY_PATCHES;
  return (Run){down, across, number / TRAY_PATCHES % RUNS_OF_A_PATCH * RUN_PIECES,
               share.top + tray * WGMMA_M + down * PATCH_ROWS, share.left + across * PATCH_COLUMNS};
}

// So few warps cannot hide the memory's latency from each other. So each loads the inputs of its
// next run before it computes this one.
#define DECLARE(field, S, N, buffer, i) JOIN(bits_##S, N) field;
#define PRELOAD(field, S, N, buffer, i) inputs.pieces[piece].field = ELEMENT(S, N, buffer, i);
typedef struct {
  struct {
    FOR_EACH_PRELOADED(DECLARE)
    char unused;
  } pieces[RUN_PIECES];
} Inputs;

INLINE Inputs load_inputs(BUFFERS const Arguments arguments, Sizes sizes, Share share, Run run) {
  Inputs inputs;
#pragma unroll
  for (int piece = 0; piece < RUN_PIECES; ++piece) {
    PLACE_PIECE(run.first + piece, run.top, run.left);
    LOCATE_PIECE;
    FOR_EACH_PRELOADED(PRELOAD)
  }
  return inputs;
}

INLINE void finish_run(BUFFERS const Arguments arguments, Sizes sizes, Share share, Run run,
                       __local Tray* tray, Inputs inputs) {
  if (run.top >= sizes.m || run.left >= sizes.n) return;
  __local Patched* patch = tray->patches[run.down][run.across];
  // Nested, since a store's branch would keep the pieces' arithmetic from overlapping.
#define FINISH_AROUND(i, others)                                       \
  {                                                                    \
    PLACE_PIECE(run.first + i, run.top, run.left);                     \
    LOCATE_PIECE;                                                      \
    const Piece accumulator = PIECE_IN(in_patch(patch, down, across)); \
    COMPUTE_FROM(inputs.pieces[i])                                     \
    others;                                                            \
    if (IS_IN_C) {                                                     \
      STORE_OUTPUTS                                                    \
    }                                                                  \
  }
#define FINISH_FOUR(i, others) \
  FINISH_AROUND(i, FINISH_AROUND(i + 1, FINISH_AROUND(i + 2, FINISH_AROUND(i + 3, others))))
#if RUN_PIECES == 4
  FINISH_FOUR(0, )
#else
  FINISH_FOUR(0, FINISH_FOUR(4, ))
#endif
}

// Under a short sum the epilogue is most of the work, and needs more loads in flight still.
#define LONGEST_SUM_TO_PREFETCH 512
#define PREFETCHED_COLUMNS 32
#define PREFETCH(field, S, N, buffer, i) prefetch_line(&ELEMENT(S, , buffer, i));

INLINE void prefetch_inputs(BUFFERS const Arguments arguments, Sizes sizes, Share share,
                            uint item) {
  const uint in_a_row = (TILE_N + PREFETCHED_COLUMNS - 1) / PREFETCHED_COLUMNS;
#pragma unroll 1
  for (uint i = item; i < TILE_M * in_a_row; i += FINISHING_ITEMS) {
    const int row = share.top + i / in_a_row,
              column = share.left + i % in_a_row * PREFETCHED_COLUMNS;
    LOCATE_PIECE;
    FOR_EACH_PRELOADED(PREFETCH)
  }
}

INLINE void finish_trays(EPILOGUE_PARAMETERS, __local Tray* trays, uint warp) {
  const uint item = warp * WARP_SIZE + lane_number(), count = share_count(sizes);
  Share next = share_of(sizes, get_group_id(0));
  Biases biases = load_biases(BUFFER_NAMES arguments, sizes, next, item);
  for (uint tray = 0; tray < TILE_M / WGMMA_M; ++tray) offer_tray(trays, tray, biases, item);
  uint run = warp;
  Inputs ahead = load_inputs(BUFFER_NAMES arguments, sizes, next, run_of(next, 0, run));
  for (uint number = get_group_id(0), turn = 0; number < count; ++turn) {
    const Share share = next;
    number += get_num_groups(0);
    next = share_of(sizes, min(number, count - 1));
    biases = load_biases(BUFFER_NAMES arguments, sizes, next, item);
#pragma unroll 1
    for (uint tray = 0; tray < TILE_M / WGMMA_M; ++tray, run -= RUNS) {
      // The sums may take any time, but each step of them has its own bound.
      mbarrier_wait_unbounded(shared_address(&trays[tray].full), turn % 2);
      if (tray == 0 && sizes.k <= LONGEST_SUM_TO_PREFETCH)
        prefetch_inputs(BUFFER_NAMES arguments, sizes, share, item);
#pragma unroll 1
      for (; run < RUNS; run += FINISHERS) {
        const Inputs inputs = ahead;
        const bool moves_on = run + FINISHERS >= RUNS;
        const Share its = moves_on && tray + 1 == TILE_M / WGMMA_M ? next : share;
        const Run later = run_of(its, (tray + moves_on) % (TILE_M / WGMMA_M),
                                 run + FINISHERS - (moves_on ? RUNS : 0));
        ahead = load_inputs(BUFFER_NAMES arguments, sizes, its, later);
        finish_run(BUFFER_NAMES arguments, sizes, share, run_of(share, tray, run), trays + tray,
                   inputs);
      }
      if (number < count) offer_tray(trays, tray, biases, item);
    }
  }
}

#endif
