// Writes the tensor maps of gemm_wgmma.cl's two operands, for which OpenCL has no call. Launched by
// src/opencl/gemm/families/wgmma.cc, as one work-item; follows hopper.cl.

typedef struct {
  long offset, pitch, batch_step;
  long columns, rows, batches;
} Stored;

INLINE void encode(__global TensorMap* map, const __global uchar* buffer, Stored matrix) {
  encode_map(map, buffer + matrix.offset * IN_BYTES,
             (int3)((int)matrix.columns, (int)matrix.rows, (int)matrix.batches), matrix.pitch,
             matrix.batch_step);
}

__kernel void encode_maps(const __global uchar* a, Stored a_stored, const __global uchar* b,
                          Stored b_stored, __global TensorMap* maps, uint2 places) {
  encode(maps + places.x, a, a_stored);
  encode(maps + places.y, b, b_stored);
  release_maps();
}
