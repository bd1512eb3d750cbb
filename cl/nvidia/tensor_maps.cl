// Writes tensor maps, for which OpenCL has no call. Launched by src/opencl/programs/hopper.cc,
// as one work-item; follows hopper.cl.
//
// Parameters: IS_F16.

// Encodings from the PTX manual's table for tensormap.replace.
// The type tf32 is f32 in memory, rounded on load; wgmma by itself would truncate.
#define MAP_TYPE (IN_BYTES == 4 ? 11 : IS_F16 ? 6 : 10)
#define MAP_SWIZZLE_128_BYTES 3

// Sizes are of (column, row, head, batch), and steps of the last three.
typedef struct {
  long offset, sizes[4], steps[3];
} Stored;

#define SET_FIELD(field, operands, value)                                   \
  asm volatile(SM90A "tensormap.replace.tile." field " [%0], " operands ";" \
               :                                                            \
               : "l"(map), value                                            \
               : "memory")
#define SET_AXIS(axis, box_size)                                                        \
  SET_FIELD("global_dim.global.b1024.b32", #axis ", %1", "r"((int)matrix.sizes[axis])); \
  SET_FIELD("box_dim.global.b1024.b32", #axis ", %1", "r"(box_size));                   \
  SET_FIELD("element_stride.global.b1024.b32", #axis ", %1", "r"(1))
#define SET_STEP(axis) \
  SET_FIELD("global_stride.global.b1024.b64", #axis ", %1", "l"(matrix.steps[axis] * IN_BYTES))

// Stands in for cuTensorMapEncodeTiled. Fields left at zero mean: no interleave, zero fill.
INLINE void encode(__global TensorMap* maps, uint place, const __global uchar* buffer,
                   Stored matrix) {
  if (place == 0) return;
  __global TensorMap* map = maps + place;
  for (int i = 0; i < sizeof(TensorMap) / sizeof(ulong); ++i) map->opaque[i] = 0;
  SET_FIELD("global_address.global.b1024.b64", "%1", "l"(buffer + matrix.offset * IN_BYTES));
  SET_FIELD("elemtype.global.b1024.b32", "%1", "n"(MAP_TYPE));
  SET_FIELD("rank.global.b1024.b32", "%1", "n"(4 - 1));  // dimensions minus one
  SET_FIELD("swizzle_mode.global.b1024.b32", "%1", "n"(MAP_SWIZZLE_128_BYTES));
  SET_AXIS(0, ROW_BYTES / IN_BYTES);
  SET_AXIS(1, BOX_ROWS);
  SET_AXIS(2, 1);
  SET_AXIS(3, 1);
  SET_STEP(0);
  SET_STEP(1);
  SET_STEP(2);
}

#define MATRIX(name) const __global uchar *name, Stored name##_stored

// A matrix whose place is 0 gets no map.
__kernel void encode_maps(MATRIX(a), MATRIX(b), MATRIX(c), MATRIX(d), MATRIX(e),
                          __global TensorMap* maps, ushort8 places) {
  *COUNTER_OF(maps) = 0;
  encode(maps, places.s0, a, a_stored);
  encode(maps, places.s1, b, b_stored);
  encode(maps, places.s2, c, c_stored);
  encode(maps, places.s3, d, d_stored);
  encode(maps, places.s4, e, e_stored);
  asm volatile("fence.proxy.tensormap::generic.release.gpu;" : : : "memory");
}
