// Cross-entropy and its gradient. Launched by src/opencl/ops/cross_entropy.cc; follows
// programs/lanes.cl and programs/fault.cl.
//
// Layout: element (r, c) of a matrix is at offset + r * row + c * column, as is element r of a
// vector, whose `column` is unused. A buffer that the op does not have has an offset of -1.
//
// Work split: lane i of a row takes vectors i, i + lanes, ... It keeps the first HELD of them in
// registers, as they are stored, so a row that fits is read once.
//
// Parameters: LOGIT and LABEL, the storage types, and LOGIT_BYTES. WIDTH and VEC, as in
// programs/formula.cl.

typedef JOIN(REAL, VEC) vec;

// Whole words, since a half by itself would take a register too.
#if WIDTH == 4 && LOGIT_BYTES == 2
typedef uint2 Stored;
#define BITS_OF(stored) as_ushort4(stored)
#define STORED_AS as_uint2
#else
typedef JOIN(JOIN(bits_, LOGIT), VEC) Stored;
#define BITS_OF(stored) (stored)
#define STORED_AS(bits) (bits)
#endif

typedef struct {
  long offset;
  long row;
  long column;
} Steps;

INLINE long at(Steps steps, long row, long column) {
  return steps.offset + row * steps.row + column * steps.column;
}

#define PLACE(buffer, steps, c) \
  ((__global JOIN(bits_, LOGIT)*)buffer + at(steps, row, WIDTH == 1 ? c : 0) + (WIDTH == 1 ? 0 : c))
#define STORED_AT(c) (*(__global Stored*)PLACE(logits, logit_steps, c))

// Without it the compiler would keep the values that it has unpacked, which take twice the room.
#if WRITES_PTX && WIDTH == 4 && LOGIT_BYTES == 2
INLINE Stored afresh(Stored stored) {
  uint low = stored.x, high = stored.y;
  asm volatile("" : "+r"(low), "+r"(high));
  return (Stored)(low, high);
}
#else
#define afresh(stored) (stored)
#endif

// Runs the statement for each of the lane's vectors: `values`, from column `c` on. Held ones past
// the end are -infinity.
#define FOR_EACH_VECTOR(statement)                                         \
  _Pragma("unroll") for (uint i = 0; i < HELD; ++i) {                      \
    const uint c = first + i * step;                                       \
    const vec values = UNPACK(LOGIT, REAL, VEC, BITS_OF(afresh(held[i]))); \
    statement;                                                             \
  }                                                                        \
  for (uint c = first + HELD * step; c < columns; c += step) {             \
    const vec values = UNPACK(LOGIT, REAL, VEC, BITS_OF(STORED_AT(c)));    \
    statement;                                                             \
  }

// exp overflows float above 88.7; the shift prevents that and cancels in the quotient.
#define SHIFTED_EXP(values) exp2(((values)-largest) * LOG2_E)

__kernel void cross_entropy(__global void* logits, Steps logit_steps, __global void* labels,
                            Steps label_steps, __global real* losses, Steps loss_steps,
                            __global void* gradient, Steps gradient_steps, __global real* weights,
                            Steps weight_steps, int divides, int ignores, long ignored_label,
                            long rows, uint classes, real scale, uint lanes,
                            __global Fault* fault) {
  __local real shared[MAX_GROUP_SIZE];
  const uint first = lane_of(lanes) * WIDTH, step = lanes * WIDTH;
  const long row = row_of(lanes);
  const long label = row < rows ? LOAD(LABEL, long, , labels, at(label_steps, row, 0)) : 0;
  const bool is_ignored = ignores && label == ignored_label;
  // Those with nothing to add up only attend the barriers.
  const bool is_valid = label >= 0 && label < classes;
  const uint columns = row < rows && is_valid && !is_ignored ? classes : 0;

  const Stored nothing = STORED_AS(PACK(LOGIT, REAL, VEC, (vec)-INFINITY));
  Stored held[HELD];
#pragma unroll
  for (uint i = 0; i < HELD; ++i) {
    held[i] = first + i * step < columns ? STORED_AT(first + i * step) : nothing;
  }

  // fmax drops a NaN, but it reaches the sum.
  vec largests = -INFINITY, sums = 0;
  FOR_EACH_VECTOR(largests = fmax(largests, values))
  const real largest = combine_lanes(LARGEST_OF(largests), true, lanes, shared);
  FOR_EACH_VECTOR(sums += SHIFTED_EXP(values))
  const real sum = combine_lanes(SUM_OF(sums), false, lanes, shared);
  if (row >= rows) return;

  real weight = weight_steps.offset < 0 ? 1 : weights[at(weight_steps, row, 0)];
  if (divides) weight = 1 / weight;
  const real chosen = is_valid ? LOAD(LOGIT, REAL, , logits, at(logit_steps, row, label)) : NAN;
  if (first == 0) {
    if (!is_valid && !is_ignored) report_fault(fault, FAULT_LABEL, row, label, classes);
    losses[at(loss_steps, row, 0)] = (is_ignored ? 0 : log(sum) - (chosen - largest)) * weight;
  }
  if (gradient_steps.offset < 0) return;
#define STORE_SLOPES(N, c, slopes) \
  STORE(LOGIT, REAL, N, PLACE(gradient, gradient_steps, c), 0, slopes)
  for (uint c = first; columns == 0 && c < classes; c += step) STORE_SLOPES(VEC, c, (vec)0);
  scale *= weight;
  const real factor = scale / sum;
  FOR_EACH_VECTOR({
    const Stored slopes = STORED_AS(PACK(LOGIT, REAL, VEC, SHIFTED_EXP(values) * factor));
    if (c < columns) *(__global Stored*)PLACE(gradient, gradient_steps, c) = slopes;
  })
  // By the lane that has just stored there.
  if (is_valid && !is_ignored && (uint)label % step - first < WIDTH) {
    STORE_SLOPES(, label, SHIFTED_EXP(chosen) * factor - scale);
  }
}
