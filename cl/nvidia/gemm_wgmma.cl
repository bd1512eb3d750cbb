// Matrix product for Hopper: one producer thread keeps a ring of stages filled by TMA, and consumer
// warpgroups multiply them with wgmma, 64 rows of the tile each. Work-groups loop over tiles, so
// any number of them may be launched. TILE_M is 64 or 128; TILE_N is 128 or 256.
// Any m, n and k from 1 up; the rows of A and B must start on 16-byte boundaries. C is stored by
// TMA if its rows do too, and by ordinary stores if not.

#define CONSUMERS (TILE_M / WGMMA_M)
#define CONSUMER_THREADS (CONSUMERS * WARPGROUP_SIZE)
#define THREADS (CONSUMER_THREADS + WARP_SIZE)

#define TILE_K (ROW_BYTES / IN)
#define A_BOXES (TILE_M / BOX_ROWS)
#define B_BOXES (TILE_N / BOX_ROWS)
#define STAGE_BYTES ((A_BOXES + B_BOXES) * BOX_BYTES)
#define RING_BYTES (192 * 1024)  // with C's boxes, just under Hopper's 227 KB per work-group
#define STAGES (RING_BYTES / STAGE_BYTES)
#define C_BOX_COLUMNS (ROW_BYTES / OUT)

typedef struct {
  uchar stages[STAGES][STAGE_BYTES];
  uchar c_boxes[CONSUMERS][2][BOX_BYTES];  // one is filled while TMA stores the other
  ulong full[STAGES];                      // mbarriers: the stage's bytes have arrived
  ulong empty[STAGES];                     // mbarriers: every consumer warp is done with the stage
} Shared;

typedef struct {
  TensorMap a, b, c;
} Maps;

#if OUT == HALF
typedef ushort Out;
INLINE void write_pair(__local uchar* target, float first, float second) {
  uint packed;
  asm("cvt.rn." HALF_NAME "x2.f32 %0, %1, %2;" : "=r"(packed) : "f"(second), "f"(first));
  *(__local uint*)target = packed;
}
#else
typedef float Out;
INLINE void write_pair(__local uchar* target, float first, float second) {
  *(__local float2*)target = (float2)(first, second);
}
#endif

INLINE bool rows_are_aligned(const __global Out* c, int pitch) {
  return ((size_t)c | (size_t)pitch * OUT) % CHUNK_BYTES == 0;
}

// One work-item. The maps stay valid for as long as the buffers and the sizes stay the same.
__kernel void encode_maps(const __global uchar* a, long a_offset, int a_pitch,
                          const __global uchar* b, long b_offset, int b_pitch, __global Out* c,
                          long c_offset, int c_pitch, int m, int n, int k, __global Maps* maps) {
  encode_map(&maps->a, a + a_offset * IN, IN, A_K_MAJOR ? m : k, A_K_MAJOR ? k : m, a_pitch);
  encode_map(&maps->b, b + b_offset * IN, IN, B_K_MAJOR ? n : k, B_K_MAJOR ? k : n, b_pitch);
  // Unused if C is not aligned, but the encoding must still be a valid one.
  const bool aligned = rows_are_aligned(c + c_offset, c_pitch);
  encode_map(&maps->c, aligned ? c + c_offset : c, OUT, m, n, aligned ? c_pitch : CHUNK_BYTES);
  SET_MAP_TYPE(&maps->a, IN == HALF ? MAP_TYPE_HALF : MAP_TYPE_TF32);
  SET_MAP_TYPE(&maps->b, IN == HALF ? MAP_TYPE_HALF : MAP_TYPE_TF32);
  SET_MAP_TYPE(&maps->c, OUT == HALF ? MAP_TYPE_HALF : MAP_TYPE_F32);
  release_maps();
}

INLINE int tile_count(int m, int n) { return ceil_div(m, TILE_M) * ceil_div(n, TILE_N); }

// Loads TILE_K of k for `count` boxes of an operand, from index `mn` of m or n on.
INLINE void load_boxes(uint boxes, int count, const __global TensorMap* map, bool k_major, int mn,
                       int k, uint mbarrier) {
#pragma unroll
  for (int i = 0; i < count; ++i) {
    const int2 at = (int2)(k, mn + i * BOX_ROWS);
    tma_load(boxes + i * BOX_BYTES, map, k_major ? at.xy : at.yx, mbarrier);
  }
}

// `turn` counts stages across tiles, so the next tile loads while the consumers store this one.
INLINE void produce(__local Shared* shared, const __global Maps* maps, int m, int n, int k) {
  acquire_map(&maps->a);
  acquire_map(&maps->b);
  uint turn = 0;
  for (int tile = get_group_id(0); tile < tile_count(m, n); tile += get_num_groups(0)) {
    const int2 origin = tile_origin(tile, m, n);
    for (int k0 = 0; k0 < k; k0 += TILE_K, ++turn) {
      const uint boxes = shared_address(shared->stages[turn % STAGES]);
      const uint full = shared_address(&shared->full[turn % STAGES]);
      mbarrier_wait(shared_address(&shared->empty[turn % STAGES]), (turn / STAGES + 1) % 2);
      mbarrier_arrive_expecting(full, STAGE_BYTES);
      load_boxes(boxes, A_BOXES, &maps->a, A_K_MAJOR, origin.x, k0, full);
      load_boxes(boxes + A_BOXES * BOX_BYTES, B_BOXES, &maps->b, B_K_MAJOR, origin.y, k0, full);
    }
  }
}

INLINE void release_stage(__local Shared* shared, uint turn) {
  const uint lane = (uint)get_local_id(0) % WARP_SIZE;
  if (lane == 0) mbarrier_arrive(shared_address(&shared->empty[turn % STAGES]));
}

// Copies the top left corner of a box to C with ordinary stores.
INLINE void store_corner(const __local uchar* box, int rows, int columns, __global Out* c,
                         int pitch) {
  const int thread = get_local_id(0) % WARPGROUP_SIZE, column = thread % C_BOX_COLUMNS;
  if (column >= columns) return;
#pragma unroll 4
  for (int row = thread / C_BOX_COLUMNS; row < min(rows, BOX_ROWS);
       row += WARPGROUP_SIZE / C_BOX_COLUMNS) {
    c[(size_t)row * pitch + column] = *(const __local Out*)(box + swizzle(row, column * OUT));
  }
}

// Sends a warpgroup's 64 rows, which start at (top, left), to C through local memory.
INLINE void store_sums(__local Shared* shared, uint consumer, const float sums[SUMS], int top,
                       int left, const __global TensorMap* map, __global Out* c, int m, int n,
                       int pitch) {
  const uint thread = (uint)get_local_id(0) % WARPGROUP_SIZE, lane = thread % WARP_SIZE;
  // A warp holds 16 rows. Of every 8 columns, a lane holds two in `row` and two in `row + 8`.
  const uint row = thread / WARP_SIZE * 16 + lane / 4;
#pragma unroll
  for (int i = 0; i < TILE_N / C_BOX_COLUMNS; ++i, left += C_BOX_COLUMNS) {
    __local uchar* box = shared->c_boxes[consumer][i % 2];
#pragma unroll
    for (int column = 0; column < C_BOX_COLUMNS; column += 8) {
      const float* four = sums + (i * C_BOX_COLUMNS + column) / 2;
      __local uchar* target = box + swizzle(row, (column + lane % 4 * 2) * OUT);
      write_pair(target, four[0], four[1]);
      write_pair(target + 8 * ROW_BYTES, four[2], four[3]);
    }
    fence_async_proxy();
    // The barrier then says two things: this box is written, and the other one is free again.
    if (thread == 0) tma_wait_for_stores();
    warpgroup_barrier(consumer);

    const bool ends_mid_chunk = n * OUT % CHUNK_BYTES != 0 && left < n && n < left + C_BOX_COLUMNS;
    if (ends_mid_chunk || !rows_are_aligned(c, pitch)) {
      store_corner(box, m - top, n - left, c + (size_t)top * pitch + left, pitch);
    } else if (thread == 0) {
      tma_store(shared_address(box), map, (int2)(left, top));
    }
  }
}

INLINE void consume(__local Shared* shared, uint consumer, const __global Maps* maps,
                    __global Out* c, int m, int n, int k, int c_pitch) {
  const bool issues_stores = (uint)get_local_id(0) % WARPGROUP_SIZE == 0;
  if (issues_stores) acquire_map(&maps->c);
  float sums[SUMS];  // never cleared: a tile's first wgmma overwrites them
  uint turn = 0;
  for (int tile = get_group_id(0); tile < tile_count(m, n); tile += get_num_groups(0)) {
    for (int k0 = 0; k0 < k; k0 += TILE_K, ++turn) {
      const uint boxes = shared_address(shared->stages[turn % STAGES]);
      mbarrier_wait(shared_address(&shared->full[turn % STAGES]), turn / STAGES % 2);
      wgmma_begin_group();
#pragma unroll
      for (int slice = 0; slice < ROW_BYTES / WGMMA_K_BYTES; ++slice) {
        const ulong a = wgmma_descriptor(boxes + consumer * BOX_BYTES, A_K_MAJOR, slice);
        const ulong b = wgmma_descriptor(boxes + A_BOXES * BOX_BYTES, B_K_MAJOR, slice);
        wgmma(sums, a, b, k0 > 0 || slice > 0);
      }
      wgmma_end_group();
      // One group stays in flight to keep the tensor cores busy, so stages are freed a turn late.
      wgmma_wait_for_all_but_last();
      if (k0 > 0) release_stage(shared, turn - 1);
    }
    const int2 origin = tile_origin(tile, m, n);
    wgmma_wait_for_all(sums);
    release_stage(shared, turn - 1);
    const int top = origin.x + consumer * WGMMA_M;
    store_sums(shared, consumer, sums, top, origin.y, &maps->c, c, m, n, c_pitch);
  }
  if (issues_stores) tma_wait_for_stores();  // local memory must outlive them
}

// A and B are reached through the maps only, but they are arguments too, so that the OpenCL runtime
// knows that the launch uses them.
__kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void gemm(
    const __global uchar* a, long a_offset, int a_pitch, const __global uchar* b, long b_offset,
    int b_pitch, __global Out* c, long c_offset, int c_pitch, int m, int n, int k,
    const __global Maps* maps) {
  // Far more than the 48 KB that the driver reports: allowed for a static variable only.
  __local Shared shared __attribute__((aligned(SWIZZLE_BYTES)));

  const uint thread = get_local_id(0);
  if (thread == 0) {
    for (int stage = 0; stage < STAGES; ++stage) {
      mbarrier_init(shared_address(&shared.full[stage]), 1);
      mbarrier_init(shared_address(&shared.empty[stage]), CONSUMER_THREADS / WARP_SIZE);
    }
    fence_async_proxy();
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  // The shuffle proves to ptxas that the value is the same across the warp, which lets it keep the
  // wgmma descriptors in uniform registers.
  uint warpgroup;
  asm volatile("shfl.sync.idx.b32 %0, %1, 0, 31, -1;"
               : "=r"(warpgroup)
               : "r"(thread / WARPGROUP_SIZE));
  if (warpgroup < CONSUMERS) {
    consume(&shared, warpgroup, maps, c + c_offset, m, n, k, c_pitch);
  } else if (thread == CONSUMER_THREADS) {
    produce(&shared, maps, m, n, k);
  }
}
