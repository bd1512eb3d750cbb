// Scans, in runs. Launched by src/opencl/ops/scan.cc; follows programs/combination.cl.
//
// Layout: x and y are packed [outer, length, inner], and the totals [outer, runs, inner].
//
// Work split: a work-item for each run of RUN elements of a line. `total_runs` gives each run's
// total, those are scanned in turn, and `scan_runs` starts each run from the one before it.

typedef struct {
  long items, length, inner;
  long reverses;
} Lines;

// Goes through this work-item's run, and gives its total.
INLINE real scan_run(Lines lines, const __global real* x, bool stores, __global real* y,
                     const __global real* totals) {
  const long item = get_global_id(0), runs = (lines.length + RUN - 1) / RUN;
  const long run = item / lines.inner % runs, outer = item / lines.inner / runs;
  const long first = lines.reverses ? lines.length - 1 - run * RUN : run * RUN;
  const long step = lines.reverses ? -lines.inner : lines.inner;
  const int count = min((long)RUN, lines.length - run * RUN);
  const bool carries = stores && run > 0;
  const real carry = carries ? totals[item - lines.inner] : 0;
  long at = (outer * lines.length + first) * lines.inner + item % lines.inner;
  real total = 0;
  for (int i = 0; i < count; ++i, at += step) {
    total = i == 0 ? x[at] : combine(total, x[at]);
    if (stores) y[at] = carries ? combine(carry, total) : total;
  }
  return total;
}

__kernel void total_runs(Lines lines, const __global real* x, long x_offset,
                         __global real* totals) {
  if (get_global_id(0) >= lines.items) return;
  totals[get_global_id(0)] = scan_run(lines, x + x_offset, false, totals, totals);
}

__kernel void scan_runs(Lines lines, const __global real* x, long x_offset,
                        const __global real* totals, __global real* y, long y_offset) {
  if (get_global_id(0) < lines.items) scan_run(lines, x + x_offset, true, y + y_offset, totals);
}
