// What the code generated from a formula (src/opencl/programs/formula_kernel.cc) builds on. Follows
// programs/storage.cl. That code also needs programs/arguments.cl.
//
// Parameters: WIDTH is the elements that are computed together, and VEC is the same as
// programs/storage.cl's N. BUFFERS declares buffer0, buffer1, ..., which BUFFER_NAMES lists;
// COMPUTE defines v0, v1, ..., one for each node, from the positions `at` and the number `element`.

#define scalar_float(bits) as_float((uint)(bits))
#define scalar_double(bits) as_double(bits)
#define scalar_long(bits) as_long(bits)

#if WIDTH == 1
#define POSITION ((long)element)
#define BY_ELEMENTS(V, f, a) f(a)
#else
#define POSITION ((long)element + (long4)(0, 1, 2, 3))
#define BY_ELEMENTS(V, f, a) (V)(f((a).s0), f((a).s1), f((a).s2), f((a).s3))
#endif

typedef JOIN(long, VEC) integers;
typedef JOIN(ulong, VEC) naturals;

INLINE integers integer_power(integers base, integers exponent) {
  naturals result = 1, square = CONVERT(ulong, VEC)(base);
  for (int bit = 0; bit < 64; ++bit, square *= square) {
    result = (exponent >> bit & 1) != 0 ? result * square : result;
  }
  return (exponent < 0) & (base != 1) & (base != -1) ? (integers)0 : CONVERT(long, VEC)(result);
}

// A processor may trap on a divisor of 0, and on the least integer over -1.
#define TRAPS(b) (((b) == 0) | ((b) == -1))
#define SAFE_DIVISOR(V, b) (TRAPS(b) ? (V)1 : (b))

// Within an ulp, or 0 if it is subnormal. An exact quotient has a branch, which holds back the work
// around it.
#if WRITES_PTX
INLINE float reciprocal_float(float x) {
  float y;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}
INLINE float4 reciprocal_float4(float4 x) {
  return (float4)(reciprocal_float(x.s0), reciprocal_float(x.s1), reciprocal_float(x.s2),
                  reciprocal_float(x.s3));
}
#else
#define reciprocal_float(x) (1 / (x))
#define reciprocal_float4 reciprocal_float
#endif
#define reciprocal_double(x) (1 / (x))
#define reciprocal_double4 reciprocal_double

// The normal distribution's tail beyond |x| is 2 to the power of this polynomial, to within 4e-8.
// It is a minimax fit, which falls for ever.
INLINE float normal_below_float(float x) {
  const float t = fabs(x);
  float power = fma(-2.08549886e-6f, t, 3.09349125e-5f);
  power = fma(fma(fma(power, t, -1.48944862e-4f), t, -2.19009453e-4f), t, 7.15904403e-3f);
  power = fma(fma(fma(power, t, -5.25533222e-2f), t, -0.459192723f), t, -1.1511066f);
  power = fma(power, t, -1.0f);
#if WRITES_PTX
  float tail;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(tail) : "f"(power));
#else
  const float tail = exp2(power);
#endif
  return x < 0 ? tail : 1 - tail;
}
#define normal_below_float4(x) BY_ELEMENTS(float4, normal_below_float, x)
#define normal_below_double(x) (0.5 + 0.5 * erf((x)*M_SQRT1_2))
#define normal_below_double4 normal_below_double

// The primitives of src/ir/formula.h. V is the type of the operands and the result.
#define op_negate(V, a) (-(a))
#define op_abs(V, a) fabs(a)
#define op_integer_abs(V, a) CONVERT(long, VEC)(abs(a))
#define op_floor(V, a) floor(a)
#define op_sqrt(V, a) sqrt(a)
#define op_exp(V, a) exp(a)
#define op_expm1(V, a) expm1(a)
#define op_log(V, a) log(a)
#define op_log1p(V, a) log1p(a)
// In PoCL 3.1, one huge angle in a vector spoils the small ones beside it.
#define op_sin(V, a) BY_ELEMENTS(V, sin, a)
#define op_cos(V, a) BY_ELEMENTS(V, cos, a)
// PoCL's never quite reaches 1.
#define op_tanh(V, a) (fabs(a) > 20 ? sign(a) : tanh(a))
#define op_erf(V, a) erf(a)
#define op_erfc(V, a) erfc(a)
#define op_normal_below(V, a) JOIN(normal_below_, V)(a)
#define op_sigmoid(V, a) JOIN(reciprocal_, V)(1 + exp(-(a)))
#define op_add(V, a, b) ((a) + (b))
#define op_subtract(V, a, b) ((a) - (b))
#define op_multiply(V, a, b) ((a) * (b))
#define op_divide(V, a, b) ((a) / (b))
#define op_integer_divide(V, a, b) (TRAPS(b) ? (a) * (b) : (a) / SAFE_DIVISOR(V, b))
#define op_modulo(V, a, b) fmod(a, b)
#define op_integer_modulo(V, a, b) ((a) % SAFE_DIVISOR(V, b))
#define op_power(V, a, b) pow(a, b)
#define op_integer_power(V, a, b) integer_power(a, b)
#define op_atan2(V, a, b) atan2(a, b)
#define op_copy_sign(V, a, b) copysign(a, b)
#define op_and(V, a, b) ((a) & (b))
#define op_or(V, a, b) ((a) | (b))
#define op_xor(V, a, b) ((a) ^ (b))
#define op_shift_left(V, a, b) (((b) & -64) != 0 ? (V)0 : (a) << (b))
#define op_shift_right(V, a, b) ((a) >> (((b) & -64) != 0 ? (V)63 : (b)))
// fmax and fmin would drop a NaN.
#define op_maximum(V, a, b) (((a) < (b)) | ((b) != (b)) ? (b) : (a))
#define op_minimum(V, a, b) (((b) < (a)) | ((b) != (b)) ? (b) : (a))
#define op_less(V, a, b) ((a) < (b) ? (V)1 : (V)0)
#define op_equal(V, a, b) ((a) == (b) ? (V)1 : (V)0)
#define op_select(V, a, b, c) ((a) != 0 ? (b) : (c))
