// Cross-entropy and its gradient. Launched by src/opencl/cross_entropy.cc; follows lanes.cl and
// fault.cl.
//
// Layout: element (r, c) of a matrix is at offset + r * row + c * column, as is element r of a
// vector, whose `column` is unused. A buffer that the op does not have has an offset of -1.
//
// Work split: lane i of a row takes columns i, i + lanes, ...
//
// Parameters: LOGIT and LABEL, the storage types.

typedef struct {
  long offset;
  long row;
  long column;
} Steps;

INLINE long at(Steps steps, long row, long column) {
  return steps.offset + row * steps.row + column * steps.column;
}

#define LOGIT_AT(column) LOAD(LOGIT, REAL, , logits, at(logit_steps, row, column))

__kernel void cross_entropy(__global void* logits, Steps logit_steps, __global void* labels,
                            Steps label_steps, __global real* losses, Steps loss_steps,
                            __global void* gradient, Steps gradient_steps, __global real* weights,
                            Steps weight_steps, int divides, int ignores, long ignored_label,
                            long rows, long classes, real scale, uint lanes,
                            __global Fault* fault) {
  __local real shared[MAX_GROUP_SIZE];
  const uint lane = lane_of(lanes);
  const long row = row_of(lanes);
  const long label = row < rows ? LOAD(LABEL, long, , labels, at(label_steps, row, 0)) : 0;
  const bool is_ignored = ignores && label == ignored_label;
  // Those with nothing to add up only attend the barriers.
  const long columns = row < rows && !is_ignored ? classes : 0;

  // exp overflows float above 88.7; the shift prevents that and cancels in the quotient. fmax drops
  // a NaN, but it reaches the sum.
  real largest = -INFINITY;
  for (long c = lane; c < columns; c += lanes) largest = fmax(largest, LOGIT_AT(c));
  largest = combine_lanes(largest, true, lanes, shared);

  real sum = 0;
  for (long c = lane; c < columns; c += lanes) sum += exp(LOGIT_AT(c) - largest);
  sum = combine_lanes(sum, false, lanes, shared);
  if (row >= rows) return;

  real weight = weight_steps.offset < 0 ? 1 : weights[at(weight_steps, row, 0)];
  if (divides) weight = 1 / weight;
  const bool is_valid = label >= 0 && label < classes;
  if (lane == 0) {
    if (!is_valid && !is_ignored) report_fault(fault, FAULT_LABEL, row, label, classes);
    const real loss = is_ignored ? 0 : is_valid ? log(sum) - (LOGIT_AT(label) - largest) : NAN;
    losses[at(loss_steps, row, 0)] = loss * weight;
  }
  if (gradient_steps.offset < 0) return;
  scale *= weight;
  const real factor = is_valid ? scale / sum : NAN;
  for (long c = lane; c < classes; c += lanes) {
    const real slope =
        is_ignored ? 0 : exp(LOGIT_AT(c) - largest) * factor - (c == label ? scale : 0);
    STORE(LOGIT, REAL, , gradient, at(gradient_steps, row, c), slope);
  }
}
