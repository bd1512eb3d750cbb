// A warp's matrix multiplication, from Ampere on: 16 rows of A, as a Square, by 8 of B, as a Half.
// f32 operands are multiplied as tf32. Follows warps.cl.
//
// Parameters: IS_HOPPER, from Hopper on.

#if IN_BYTES < 8
typedef uint4 Square;
typedef uint2 Half;
#else
typedef double4 Square;
typedef double2 Half;
#endif

#if IN_BYTES < 8
#if IN_BYTES == 2
#define MMA_SHAPE "m16n8k16"
#else
#define MMA_SHAPE "m16n8k8"
#endif

INLINE float4 mma(Square a, Half b, float4 c) {
  float x = c.x, y = c.y, z = c.z, w = c.w;
  asm volatile("mma.sync.aligned." MMA_SHAPE ".row.col.f32." IN_NAME "." IN_NAME
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(x), "+f"(y), "+f"(z), "+f"(w)
               : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
  return (float4)(x, y, z, w);
}
#elif IS_HOPPER
INLINE double4 mma(Square a, Half b, double4 c) {
  double x = c.x, y = c.y, z = c.z, w = c.w;
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+d"(x), "+d"(y), "+d"(z), "+d"(w)
      : "d"(a.x), "d"(a.y), "d"(a.z), "d"(a.w), "d"(b.x), "d"(b.y));
  return (double4)(x, y, z, w);
}
#else
// Ampere has only a quarter of that.
INLINE double2 quarter_mma(double a, double b, double2 c) {
  double x = c.x, y = c.y;
  asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
               : "+d"(x), "+d"(y)
               : "d"(a), "d"(b));
  return (double2)(x, y);
}

INLINE double4 mma(Square a, Half b, double4 c) {
  return (double4)(quarter_mma(a.z, b.y, quarter_mma(a.x, b.x, c.lo)),
                   quarter_mma(a.w, b.y, quarter_mma(a.y, b.x, c.hi)));
}
#endif
