// Loads and stores of every storage type, converting to and from the arithmetic type.
// Parameters: REAL, the arithmetic type: float, double or long. INTEGER_ARITHMETIC is 1 for long.
//
// In load_TYPE(N, buffer, i) and store_TYPE(N, buffer, i, value), N is empty for one element or 4
// for a vector, and `i` counts elements. A vector must be aligned to its size. Halves go through
// vload_half and vstore_half, which need no extension.

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

// A fused multiply-add would round differently from the CPU, and from the same ops run apart.
#pragma OPENCL FP_CONTRACT OFF

#define INLINE static inline __attribute__((always_inline))
#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)

typedef REAL real;

#define ELEMENT(type, N, buffer, i) (*(__global type##N*)((__global type*)(buffer) + (i)))
#define TO_REAL(N) JOIN(JOIN(convert_, REAL), N)

#define load_f64(N, buffer, i) TO_REAL(N)(ELEMENT(double, N, buffer, i))
#define load_f32(N, buffer, i) TO_REAL(N)(ELEMENT(float, N, buffer, i))
#define load_f16(N, buffer, i) TO_REAL(N)(vload_half##N(0, (const __global half*)(buffer) + (i)))
#define load_bf16(N, buffer, i) \
  TO_REAL(N)(as_float##N(convert_uint##N(ELEMENT(ushort, N, buffer, i)) << 16))
#define load_i64(N, buffer, i) TO_REAL(N)(ELEMENT(long, N, buffer, i))
#define load_i32(N, buffer, i) TO_REAL(N)(ELEMENT(int, N, buffer, i))
#define load_u8(N, buffer, i) TO_REAL(N)(ELEMENT(uchar, N, buffer, i))
#define load_bool(N, buffer, i) TO_REAL(N)(min(ELEMENT(uchar, N, buffer, i), (uchar##N)1))

// Integers wrap. Floats saturate, and NaN becomes 0, which not every driver's _sat gets right.
#if INTEGER_ARITHMETIC
#define TO_INTEGER(type, N, value) convert_##type##N(value)
#else
#define TO_INTEGER(type, N, value) \
  convert_##type##N##_sat((value) == (value) ? (value) : (JOIN(REAL, N))0)
#endif

// Rounds to nearest, ties to even.
#define DEFINE_BF16_BITS(N)                                             \
  INLINE ushort##N bf16_bits##N(float##N value) {                       \
    const uint##N word = as_uint##N(value);                             \
    const uint##N rounded = (word + 0x7fff + (word >> 16 & 1)) >> 16;   \
    return convert_ushort##N(isnan(value) ? (uint##N)0x7fc0 : rounded); \
  }
DEFINE_BF16_BITS()
DEFINE_BF16_BITS(4)

#define store_f64(N, buffer, i, value) ELEMENT(double, N, buffer, i) = convert_double##N(value)
#define store_f32(N, buffer, i, value) ELEMENT(float, N, buffer, i) = convert_float##N(value)
#define store_f16(N, buffer, i, value) \
  vstore_half##N##_rte(convert_float##N(value), 0, (__global half*)(buffer) + (i))
#define store_bf16(N, buffer, i, value) \
  ELEMENT(ushort, N, buffer, i) = bf16_bits##N(convert_float##N(value))
#define store_i64(N, buffer, i, value) ELEMENT(long, N, buffer, i) = TO_INTEGER(long, N, value)
#define store_i32(N, buffer, i, value) ELEMENT(int, N, buffer, i) = TO_INTEGER(int, N, value)
#define store_u8(N, buffer, i, value) ELEMENT(uchar, N, buffer, i) = TO_INTEGER(uchar, N, value)
// A true comparison is 1 for scalars and -1 for vectors.
#define store_bool(N, buffer, i, value) \
  ELEMENT(uchar, N, buffer, i) = convert_uchar##N((value) != 0) & (uchar##N)1
