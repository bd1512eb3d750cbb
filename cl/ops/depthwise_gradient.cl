// The gradient of a depthwise convolution's weights, in parts. Launched by
// src/opencl/ops/windows.cc; follows programs/storage.cl and programs/divisor.cl.
//
// Layout: x and y are packed images, and the partial sums are [parts, down, across, channels].
//
// Work split: the rows of y are cut into runs of RUN pixels. A work-group takes a part of
// `part_length` runs, for a band of channels and a block of TAP_ROWS by TAPS taps. Each work-item
// has WIDTH channels, and `lanes` of them share the runs out. The taps and pixels of a run meet the
// same few places of x, each of which is loaded once.
//
// Parameters: IN, the storage type of x and y. STRIDE and DILATION, across. The work-group's size
// and `lanes` are powers of two, at most MAX_GROUP_SIZE.

typedef JOIN(REAL, VEC) vector;
typedef JOIN(bits_, IN) bits;

typedef struct {
  int x_size, y_size, taps, stride, padding, dilation;
} Axis;

typedef JOIN(JOIN(bits_, IN), VEC) Pixel;

// The places of x that a run meets, along a row: all of a span, or those of each pixel and tap.
#define SPAN ((RUN - 1) * STRIDE + (TAPS - 1) * DILATION + 1)
#define PLACES (SPAN <= RUN * TAPS ? SPAN : RUN * TAPS)
#define PLACE_NUMBER(c, t) (PLACES == SPAN ? (c)*STRIDE + (t)*DILATION : (c)*TAPS + (t))
#define PLACE(i) (PLACES == SPAN ? (i) : (i) / TAPS * STRIDE + (i) % TAPS * DILATION)

typedef struct {
  Pixel slopes[RUN], values[TAP_ROWS][PLACES];
  int column, left, top;  // Its first place in y, and the first tap's in x.
} Run;

// What lies outside is loaded from the edge, so that no branch holds up a load.
INLINE Pixel load_pixel(const __global bits* row, uint place, uint size, uint channels) {
  return ELEMENT(IN, VEC, row, min(place, size - 1) * channels);
}

__kernel void sum_parts(const __global bits* x, long x_offset, const __global bits* y,
                        long y_offset, Axis down, Axis across, uint channels, Divisor runs_in_a_row,
                        Divisor height, uint runs, uint part_length, uint lanes,
                        __global real* partials) {
  __local vector shared[MAX_GROUP_SIZE];
  const uint item = get_local_id(0), band = (uint)get_local_size(0) / lanes, lane = item / band;
  const uint bands = (channels / WIDTH + band - 1) / band;
  const uint blocks_across = (across.taps + TAPS - 1) / TAPS;
  const uint blocks = blocks_across * ((down.taps + TAP_ROWS - 1) / TAP_ROWS);
  const uint group = get_group_id(0), block = group / bands % blocks, part = group / bands / blocks;
  const uint channel = (group % bands * band + item % band) * WIDTH;
  const int first_tap = block % blocks_across * TAPS,
            first_tap_row = block / blocks_across * TAP_ROWS;

  vector sums[TAP_ROWS * TAPS];
#pragma unroll
  for (int i = 0; i < TAP_ROWS * TAPS; ++i) sums[i] = 0;
  const uint end = channel < channels ? min((part + 1) * part_length, runs) : 0;
  // A run is loaded one pass of the loop before it is used. Within a pass, the compiler would move
  // each load down to its use, and so have few in flight.
  const uint begin = part * part_length + lane;
  Run run;
  for (uint next = begin; begin < end; next += lanes) {
    if (next > begin) {
#pragma unroll
      for (int turn = 0; turn < TAP_ROWS * RUN * TAPS; ++turn) {
        const int r = turn / (RUN * TAPS), c = turn / TAPS % RUN, t = turn % TAPS;
        const uint line = run.top + r * down.dilation,
                   place = run.left + (c * STRIDE + t * DILATION);
        const vector more = fma(UNPACK(IN, REAL, VEC, run.values[r][PLACE_NUMBER(c, t)]),
                                UNPACK(IN, REAL, VEC, run.slopes[c]), sums[r * TAPS + t]);
        if ((line < down.x_size) & (run.column + c < across.y_size) & (place < across.x_size))
          sums[r * TAPS + t] = more;
      }
    }
    if (next >= end) break;
    uint image = next;
    run.column = split_off(&image, runs_in_a_row) * RUN;
    const int row = split_off(&image, height);
    run.left = run.column * STRIDE - across.padding + first_tap * DILATION;
    run.top = row * down.stride - down.padding + first_tap_row * down.dilation;
    const __global bits* y_row =
        y + y_offset + ((image * down.y_size + row) * across.y_size * channels + channel);
#pragma unroll
    for (int c = 0; c < RUN; ++c)
      run.slopes[c] = load_pixel(y_row, run.column + c, across.y_size, channels);
#pragma unroll
    for (int r = 0; r < TAP_ROWS; ++r) {
      const uint line =
          image * down.x_size + min((uint)(run.top + r * down.dilation), down.x_size - 1U);
      const __global bits* x_row = x + x_offset + (line * across.x_size * channels + channel);
#pragma unroll
      for (int i = 0; i < PLACES; ++i)
        run.values[r][i] = load_pixel(x_row, run.left + PLACE(i), across.x_size, channels);
    }
  }

#pragma unroll
  for (int i = 0; i < TAP_ROWS * TAPS; ++i) {
    if (i > 0) barrier(CLK_LOCAL_MEM_FENCE);
    shared[item] = sums[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    const int tap_row = first_tap_row + i / TAPS, tap = first_tap + i % TAPS;
    if (lane == 0 && channel < channels && tap_row < down.taps && tap < across.taps) {
      vector total = sums[i];
#pragma unroll 8
      for (uint other = 1; other < lanes; ++other) total += shared[item + other * band];
      *(__global vector*)(partials +
                          (((size_t)part * down.taps + tap_row) * across.taps + tap) * channels +
                          channel) = total;
    }
  }
}
