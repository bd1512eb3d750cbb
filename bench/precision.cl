// The kernels of `cleat bench precision`, which precision.cc calls by name. One
// work-item for each element.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

#define ROUNDS 8

#define DEFINE_KERNELS(name, stored, real)                                   \
  __kernel void light_##name(const __global stored* x, __global stored* y) { \
    const size_t i = get_global_id(0);                                       \
    y[i] = (real)x[i] * (real)0.3 + 1;                                       \
  }                                                                          \
  __kernel void heavy_##name(const __global stored* x, __global stored* y) { \
    const size_t i = get_global_id(0);                                       \
    const real start = x[i];                                                 \
    real value = start;                                                      \
    for (int round = 0; round < ROUNDS; ++round) {                           \
      value = start + sin(value) * exp(-(value * value)) * (real)0.5;        \
    }                                                                        \
    y[i] = value;                                                            \
  }

DEFINE_KERNELS(f64, double, double)
DEFINE_KERNELS(f32, float, float)
DEFINE_KERNELS(f64_as_f32, double, float)
