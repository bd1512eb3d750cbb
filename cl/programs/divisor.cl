// Division by a number that is an argument, with a multiplication (Granlund and Montgomery, 1994).
// src/opencl/gemm/im2col.cc makes the constants.

typedef struct {
  uint value, multiplier, shift;
} Divisor;

// Divides `number`, which is below 2^31, and returns the remainder.
INLINE uint split_off(uint* number, Divisor divisor) {
  const uint whole = *number;
  *number = (mul_hi(whole, divisor.multiplier) + whole) >> divisor.shift;
  return whole - *number * divisor.value;
}
