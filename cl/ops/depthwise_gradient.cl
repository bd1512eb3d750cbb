// The gradient of a depthwise convolution's weights, in parts. Launched by
// src/opencl/ops/windows.cc; follows programs/storage.cl and programs/divisor.cl.
//
// Layout: x and y are packed images, and the partial sums are [parts, down, across, channels].
//
// Work split: the rows of y are cut into runs of RUN pixels. A work-item sums WIDTH channels of
// TAPS adjacent taps over `part_length` runs. Those taps and pixels meet the same few places of x,
// each of which the compiler then loads once.
//
// Parameters: IN, the storage type of x and y. STRIDE and DILATION, across.

typedef JOIN(REAL, VEC) vector;

typedef struct {
  int x_size, y_size, taps, stride, padding, dilation;
} Axis;

__kernel void sum_parts(const __global void* x, long x_offset, const __global void* y,
                        long y_offset, Axis down, Axis across, uint channels, Divisor runs_in_a_row,
                        Divisor height, uint runs, uint part_length, __global real* partials) {
  const uint vectors = channels / WIDTH, tap_runs = (across.taps + TAPS - 1) / TAPS;
  const size_t part = get_global_id(0) / (vectors * tap_runs * down.taps);
  if (part * part_length >= runs) return;
  const uint within = get_global_id(0) % (vectors * tap_runs * down.taps);
  const uint channel = within % vectors * WIDTH;
  const int first_tap = within / vectors % tap_runs * TAPS, tap_row = within / vectors / tap_runs;

  vector sums[TAPS];
#pragma unroll
  for (int t = 0; t < TAPS; ++t) sums[t] = 0;
  const uint begin = part * part_length, end = min(begin + part_length, runs);
  for (uint run = begin; run < end; ++run) {
    uint image = run;
    const int column = split_off(&image, runs_in_a_row) * RUN;
    const int row = split_off(&image, height);
    const int line = row * down.stride - down.padding + tap_row * down.dilation;
    if ((uint)line >= down.x_size) continue;
    const int left = column * STRIDE - across.padding + first_tap * DILATION;
    const long x_row = x_offset + (image * down.x_size + line) * across.x_size * channels + channel;
    const long y_row = y_offset + (image * down.y_size + row) * across.y_size * channels + channel;
#pragma unroll
    for (int c = 0; c < RUN; ++c) {
      // What lies outside is loaded from elsewhere, so that no branch holds up a load.
      const bool is_inside = column + c < across.y_size;
      const vector slope = LOAD(IN, REAL, VEC, y, y_row + (is_inside ? column + c : 0) * channels);
#pragma unroll
      for (int t = 0; t < TAPS; ++t) {
        const uint place = left + (c * STRIDE + t * DILATION);
        const bool exists = place < across.x_size;
        const vector value = LOAD(IN, REAL, VEC, x, x_row + (exists ? place : 0) * channels);
        const vector more = fma(value, slope, sums[t]);
        if (is_inside & exists) sums[t] = more;
      }
    }
  }
  __global real* own = partials + (part * down.taps + tap_row) * across.taps * channels + channel;
#pragma unroll
  for (int t = 0; t < TAPS; ++t) {
    if (first_tap + t < across.taps)
      *(__global vector*)(own + (first_tap + t) * channels) = sums[t];
  }
}
