// Pooling and depthwise convolution, which take each channel by itself. Launched by
// src/opencl/ops/windows.cc; follows programs/formula.cl and programs/divisor.cl.
//
// Layout: the formula's domain is the result's [images, height, width, channels]. `source` is
// packed images. `extra` is weights [taps, channels] of the type REAL, or packed winners.
//
// Work split: one work-item for each WIDTH channels of RUN adjacent pixels of the result, which
// share most of their loads. BACKWARD, it visits the positions of the window that cover its pixels,
// so that no two work-items add to one sum.
//
// Parameters: SOURCE, its storage type. One of WEIGHS, TAKES_MAX and AVERAGES, the last with
// COUNTS_PADDING. WINNERS, their storage type, if there are any. DOWN and ACROSS, the initialisers
// of a Sliding; as constants, they unroll the loops, at most UNROLL_DOWN and UNROLL_ACROSS times.

typedef JOIN(REAL, VEC) vector;

typedef struct {
  int taps, stride, dilation;
  int phase;  // The padding modulo the stride, if that divides the first place of a run; or -1.
} Sliding;

typedef struct {
  int source_size, result_size, padding;
} Side;

// Joins a place of the result to one of the source.
typedef struct {
  int source, tap;
  bool exists;
} Link;

INLINE int span_of(Sliding sliding) { return (sliding.taps - 1) * sliding.dilation + 1; }

INLINE int link_count(Sliding sliding) {
  return BACKWARD ? (span_of(sliding) + sliding.stride - 1) / sliding.stride : sliding.taps;
}

// For the result's place `first + later`. That is a constant, so equal sources are seen to be so.
INLINE Link link_of(Sliding sliding, Side side, uint first, int later, int which) {
#if BACKWARD
  const uint padded = first + side.padding;
  const uint past = (sliding.phase >= 0 ? sliding.phase : padded % sliding.stride) + later;
  const uint within = past % sliding.stride + which * sliding.stride;
  const int source = padded / sliding.stride + (past / sliding.stride - which);
  return (Link){source, within / sliding.dilation,
                (uint)source < side.source_size && within < span_of(sliding) &&
                    within % sliding.dilation == 0};
#else
  const int source =
      (first * sliding.stride - side.padding) + (later * sliding.stride + which * sliding.dilation);
  return (Link){source, which, (uint)source < side.source_size};
#endif
}

// How many taps a mean counts at this position of the window.
INLINE real counted_taps(Sliding sliding, Side side, int position) {
  const int start = position * sliding.stride - side.padding;
  const int margin = COUNTS_PADDING ? side.padding : 0;
  const int size = BACKWARD ? side.result_size : side.source_size;
  return min(start + sliding.taps, size + margin) - max(start, -margin);
}

// `count` is of the elements that begin a run, and `runs` is how many a row has.
__kernel void reduce_windows(BUFFERS const Arguments arguments, uint count, Divisor channels,
                             Divisor runs, Divisor height, Side down_side, Side across_side,
                             const __global void* source, long source_offset, __global void* extra,
                             long extra_offset) {
  if (get_global_id(0) * WIDTH >= count) return;
  uint image = get_global_id(0) * WIDTH;
  const uint channel = split_off(&image, channels);
  const uint left = split_off(&image, runs) * RUN, row = split_off(&image, height);
  const Sliding down = DOWN, across = ACROSS;

  vector accumulators[RUN];
#pragma unroll
  for (int c = 0; c < RUN; ++c) accumulators[c] = TAKES_MAX && !BACKWARD ? -INFINITY : 0;
  vector winner = -1;  // Forward, RUN is then 1.
#pragma unroll UNROLL_DOWN
  for (int i = 0; i < link_count(down); ++i) {
    const Link line = link_of(down, down_side, row, 0, i);
#pragma unroll UNROLL_ACROSS
    for (int turn = 0; turn < link_count(across) * RUN; ++turn) {
      const int c = turn % RUN;
      const Link step = link_of(across, across_side, left, c, turn / RUN);
      // Loaded from the edge if not, so that no branch keeps one load waiting for another.
      const bool exists = line.exists & step.exists;
      const uint line_start =
          (image * down_side.source_size + min((uint)line.source, down_side.source_size - 1U)) *
              across_side.source_size * channels.value +
          channel;
      const uint along = min((uint)step.source, across_side.source_size - 1U) * channels.value;
      const uint tap =
          min((uint)line.tap, down.taps - 1U) * across.taps + min((uint)step.tap, across.taps - 1U);
      const vector value =
          LOAD(SOURCE, REAL, VEC, &ELEMENT(SOURCE, , source, source_offset + line_start), along);
      const vector accumulator = accumulators[c];
      vector next, next_winner = winner;
#if WEIGHS
      const __global real* weights = (const __global real*)extra + extra_offset;
      next = fma(value, *(const __global vector*)(weights + tap * channels.value + channel),
                 accumulator);
#elif TAKES_MAX && BACKWARD
      next = LOAD(WINNERS, REAL, VEC, extra, extra_offset + line_start + along) == (real)tap
                 ? accumulator + value
                 : accumulator;
#elif TAKES_MAX
      next = (value > accumulator) | (value != value) ? value : accumulator;
      next_winner = (value > accumulator) | (value != value) | (winner < 0) ? (vector)tap : winner;
#elif BACKWARD
      next = accumulator + value / (counted_taps(down, down_side, line.source) *
                                    counted_taps(across, across_side, step.source));
#else
      next = accumulator + value;
#endif
      if (exists) accumulators[c] = next, winner = next_winner;
    }
  }
#if AVERAGES && !BACKWARD
  accumulators[0] /= counted_taps(down, down_side, row) * counted_taps(across, across_side, left);
#elif defined(WINNERS) && !BACKWARD
  STORE(WINNERS, REAL, VEC, extra, extra_offset + get_global_id(0) * WIDTH, winner);
#endif

#pragma unroll
  for (int c = 0; c < RUN; ++c) {
    const uint column = left + c;
    if (c > 0 && column >= across_side.result_size) continue;
    index_t at[OPERANDS];
#pragma unroll
    for (int j = 0; j < OPERANDS; ++j) {
      at[j] = (index_t)arguments.offset[j] + image * (index_t)arguments.stride[j].along[0] +
              row * (index_t)arguments.stride[j].along[1] +
              column * (index_t)arguments.stride[j].along[2] +
              channel * (index_t)arguments.stride[j].along[3];
    }
    const vector accumulator = accumulators[c];
    COMPUTE
    STORE_OUTPUTS
  }
}
