// Cross-entropy and its gradient. Launched by src/opencl/cross_entropy.cc; follows storage.cl and
// fault.cl.
// Layout:     element (r, c) of a matrix is at offset + r * row + c * column, as is element r of a
//             vector, whose `column` is unused.
// Work split: `lanes` neighbouring work-items share a row; lane i takes columns i, i + lanes, ...
// Parameters: LOAD and STORE, the load_TYPE and store_TYPE of the logits; LABEL, the labels' type.
//             The work-group's size and `lanes` are powers of two, at most MAX_GROUP_SIZE.

typedef struct {
  long offset;
  long row;
  long column;
} Steps;

INLINE long at(Steps steps, long row, long column) {
  return steps.offset + row * steps.row + column * steps.column;
}

// Gives every lane of a row the largest, or the sum, of their values.
INLINE real combine_lanes(real value, bool largest, uint lanes, __local real* shared) {
  const uint item = get_local_id(0);
  for (uint apart = lanes / 2; apart > 0; apart /= 2) {
    shared[item] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    value = largest ? fmax(value, shared[item ^ apart]) : value + shared[item ^ apart];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  return value;
}

__kernel void cross_entropy(__global void* logits, Steps logit_steps, __global LABEL* labels,
                            Steps label_steps, __global real* losses, Steps loss_steps,
                            __global void* gradient, Steps gradient_steps, int has_gradient,
                            long rows, long classes, real scale, uint lanes,
                            __global Fault* fault) {
  __local real shared[MAX_GROUP_SIZE];
  const uint lane = (uint)get_local_id(0) % lanes;
  const long row =
      get_group_id(0) * ((uint)get_local_size(0) / lanes) + (uint)get_local_id(0) / lanes;
  const long columns = row < rows ? classes : 0;  // Spare work-items only attend the barriers.

  // exp overflows float above 88.7; the shift prevents that and cancels in the quotient. fmax drops
  // a NaN, but it reaches the sum.
  real largest = -INFINITY;
  for (long c = lane; c < columns; c += lanes) {
    largest = fmax(largest, LOAD(, logits, at(logit_steps, row, c)));
  }
  largest = combine_lanes(largest, true, lanes, shared);

  real sum = 0;
  for (long c = lane; c < columns; c += lanes) {
    sum += exp(LOAD(, logits, at(logit_steps, row, c)) - largest);
  }
  sum = combine_lanes(sum, false, lanes, shared);
  if (row >= rows) return;

  const long label = labels[at(label_steps, row, 0)];
  const bool is_valid = label >= 0 && label < classes;
  if (lane == 0) {
    if (!is_valid) report_fault(fault, FAULT_LABEL, row, label, classes);
    losses[at(loss_steps, row, 0)] =
        is_valid ? log(sum) - (LOAD(, logits, at(logit_steps, row, label)) - largest) : NAN;
  }
  if (!has_gradient) return;
  const real factor = is_valid ? scale / sum : NAN;
  for (long c = lane; c < classes; c += lanes) {
    const real weight = exp(LOAD(, logits, at(logit_steps, row, c)) - largest);
    const real slope = weight * factor - (c == label ? scale : 0);
    STORE(, gradient, at(gradient_steps, row, c), slope);
  }
}
