// Loads and stores of every storage type, converting to and from an arithmetic type.
// Parameters: REAL, the arithmetic type of a kernel that has only one. HAS_PTX, if the device
// is NVIDIA's from Ampere on and may be given inline PTX. IS_RUSTICL, on Mesa's driver.
//
// S is a storage type, such as bf16. T is float, double or long. N is empty for one element, or 2
// or 4 for a vector, which must be aligned to its size. `i` counts elements.

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

// A fused multiply-add would round differently from the CPU, and from the same ops run apart.
#pragma OPENCL FP_CONTRACT OFF

#if HAS_PTX && (defined(cl_nv_pragma_unroll) || defined(__NVPTX__))
#define WRITES_PTX 1
#endif

// Where the device has no fma, Mesa 22 emulates it, slowly and in some kernels wrongly.
#if IS_RUSTICL
#define fma mad
#endif

#define INLINE static inline __attribute__((always_inline))
#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)
#define CONVERT(T, N) JOIN(convert_, JOIN(T, N))

typedef REAL real;

// A kernel that needs many registers, and has work-groups of one size.
#define LARGE_KERNEL(items) \
  __kernel __attribute__((reqd_work_group_size(items, 1, 1))) SUBGROUP_ATTRIBUTE void

// Among all the work-groups of a call, which KernelCall::InSlices may have cut into launches.
#define group_number(items) ((uint)get_group_id(0) + (uint)(get_global_offset(0) / (items)))

// For exp2, which hardware has.
#define LOG2_E JOIN(LOG2_E_, REAL)
#define LOG2_E_float M_LOG2E_F
#define LOG2_E_double M_LOG2E

#define ELEMENT(S, N, buffer, i) \
  (*(__global JOIN(JOIN(bits_, S), N)*)((__global JOIN(bits_, S)*)(buffer) + (i)))
#define UNPACK(S, T, N, bits) CONVERT(T, N)(JOIN(unpack_, S)(N, bits))
#define PACK(S, T, N, value) JOIN(pack_, S)(T, N, value)

#define LOAD(S, T, N, buffer, i) UNPACK(S, T, N, ELEMENT(S, N, buffer, i))
#define STORE(S, T, N, buffer, i, value) ELEMENT(S, N, buffer, i) = PACK(S, T, N, value)

#define bits_f64 double
#define bits_f32 float
#define bits_f16 ushort
#define bits_bf16 ushort
#define bits_i64 long
#define bits_i32 int
#define bits_i16 short
#define bits_i8 char
#define bits_u8 uchar
#define bits_bool uchar

// vload_half and vstore_half need no extension. Both kinds of half round to nearest, ties to even.
#define DEFINE_F16(N)                                       \
  INLINE float##N from_f16_x##N(ushort##N bits) {           \
    return vload_half##N(0, (const __private half*)&bits);  \
  }                                                         \
  INLINE ushort##N to_f16_x##N(float##N value) {            \
    ushort##N bits;                                         \
    vstore_half##N##_rte(value, 0, (__private half*)&bits); \
    return bits;                                            \
  }
DEFINE_F16()
DEFINE_F16(2)
DEFINE_F16(4)

#define WIDEN_BF16(N, bits) as_float##N(convert_uint##N(bits) << 16)
#define from_bf16_x(bits) WIDEN_BF16(, bits)
#define from_bf16_x2(bits) WIDEN_BF16(2, bits)
#define from_bf16_x8(bits) WIDEN_BF16(8, bits)
#define from_bf16_x16(bits) WIDEN_BF16(16, bits)

#if WRITES_PTX
// One instruction for two values, where the portable way takes five for each.
INLINE ushort2 to_bf16_x2(float2 value) {
  uint pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(value.y), "f"(value.x));
  return as_ushort2(pair);
}
INLINE ushort to_bf16_x(float value) { return to_bf16_x2((float2)value).x; }
// Four move as one word of 64 bits. Left alone, the compiler takes them apart, and spends twice the
// instructions.
INLINE ushort4 to_bf16_x4(float4 value) {
  ulong word;
  asm("mov.b64 %0, {%1, %2};"
      : "=l"(word)
      : "r"(as_uint(to_bf16_x2(value.lo))), "r"(as_uint(to_bf16_x2(value.hi))));
  return as_ushort4(word);
}
INLINE float4 from_bf16_x4(ushort4 bits) {
  uint low, high;
  asm("mov.b64 {%0, %1}, %2;" : "=r"(low), "=r"(high) : "l"(as_ulong(bits)));
  return as_float4((uint4)(low << 16, low & 0xffff0000, high << 16, high & 0xffff0000));
}
#else
#define from_bf16_x4(bits) WIDEN_BF16(4, bits)
#define DEFINE_TO_BF16(N)                                               \
  INLINE ushort##N to_bf16_x##N(float##N value) {                       \
    const uint##N word = as_uint##N(value);                             \
    const uint##N rounded = (word + 0x7fff + (word >> 16 & 1)) >> 16;   \
    return convert_ushort##N(isnan(value) ? (uint##N)0x7fc0 : rounded); \
  }
DEFINE_TO_BF16()
DEFINE_TO_BF16(2)
DEFINE_TO_BF16(4)
#endif

// The float from which a value is rounded to a half. For a double that is the odd one of the two
// round it, or there would be two roundings.
#define narrow_long(N, value) convert_float##N(value)
#define narrow_float(N, value) (value)
#define narrow_double(N, value) rounded_to_odd_x##N(value)
#ifdef cl_khr_fp64
#define DEFINE_ROUNDED_TO_ODD(N)                                                   \
  INLINE float##N rounded_to_odd_x##N(double##N value) {                           \
    const float##N nearest = convert_float##N(value);                              \
    const double##N excess = fabs(convert_double##N(nearest)) - fabs(value);       \
    const int##N below = as_int##N(nearest) - (convert_int##N(excess > 0) & 1);    \
    return as_float##N(below | (convert_int##N((excess > 0) | (excess < 0)) & 1)); \
  }
DEFINE_ROUNDED_TO_ODD()
DEFINE_ROUNDED_TO_ODD(2)
DEFINE_ROUNDED_TO_ODD(4)
#endif

#define unpack_f64(N, bits) (bits)
#define unpack_f32(N, bits) (bits)
#define unpack_f16(N, bits) from_f16_x##N(bits)
#define unpack_bf16(N, bits) from_bf16_x##N(bits)
#define unpack_i64(N, bits) (bits)
#if IS_RUSTICL  // Mesa 22 takes an int that was cast to long as unsigned, in comparing it with 0.
#define unpack_i32(N, bits) upsample((bits) >> 31, as_uint##N(bits))
#else
#define unpack_i32(N, bits) (bits)
#endif
#define unpack_i16(N, bits) unpack_i32(N, convert_int##N(bits))
#define unpack_i8(N, bits) unpack_i32(N, convert_int##N(bits))
#define unpack_u8(N, bits) (bits)
#define unpack_bool(N, bits) min(bits, (uchar##N)1)

// Integers wrap. Floats saturate, and NaN becomes 0, which not every driver's _sat gets right.
#define integer_from_long(type, N, value) convert_##type##N(value)
#define integer_from_float(type, N, value) \
  convert_##type##N##_sat((value) == (value) ? (value) : (float##N)0)
#define integer_from_double(type, N, value) \
  convert_##type##N##_sat((value) == (value) ? (value) : (double##N)0)

#define pack_f64(T, N, value) convert_double##N(value)
#define pack_f32(T, N, value) convert_float##N(value)
#define pack_f16(T, N, value) to_f16_x##N(narrow_##T(N, value))
#define pack_bf16(T, N, value) to_bf16_x##N(narrow_##T(N, value))
#define pack_i64(T, N, value) integer_from_##T(long, N, value)
#define pack_i32(T, N, value) integer_from_##T(int, N, value)
#define pack_i16(T, N, value) integer_from_##T(short, N, value)
#define pack_i8(T, N, value) integer_from_##T(char, N, value)
#define pack_u8(T, N, value) integer_from_##T(uchar, N, value)
// A true comparison is 1 for scalars and -1 for vectors.
#define pack_bool(T, N, value) (uchar##N)(convert_uchar##N((value) != 0) & (uchar##N)1)
