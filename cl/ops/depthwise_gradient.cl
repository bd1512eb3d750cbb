// The gradient of a depthwise convolution's weights, in parts. Launched by
// src/opencl/ops/windows.cc; follows programs/storage.cl and gemm/im2col.cl.
//
// Layout: x is an implicit im2col, y is [pixels, channels], and the partial sums are [parts,
// terms].
//
// Work split: a work-item sums WIDTH terms over `part_length` pixels. Parameters: IN, the storage
// type of x and y.

__kernel void sum_parts(const __global void* x, long x_offset, Im2col im2col,
                        const __global void* y, long y_offset, uint pixels, uint terms,
                        uint part_length, __global real* partials) {
  const size_t part = get_global_id(0) / (terms / WIDTH);
  if (part * part_length >= pixels) return;
  const uint term = get_global_id(0) % (terms / WIDTH) * WIDTH;
  const uint channels = im2col.channels.value, channel = term % channels;
  const uint begin = part * part_length, end = min(begin + part_length, pixels);
  JOIN(REAL, VEC) sum = 0;
#pragma unroll 4
  for (uint pixel = begin; pixel < end; ++pixel) {
    const int at = find_element(im2col, pixel, pixels, term, terms);
    const JOIN(REAL, VEC) more =
        fma(LOAD(IN, REAL, VEC, x, x_offset + max(at, 0)),
            LOAD(IN, REAL, VEC, y, y_offset + pixel * channels + channel), sum);
    if (at >= 0) sum = more;
  }
  *(__global JOIN(REAL, VEC)*)(partials + part * terms + term) = sum;
}
