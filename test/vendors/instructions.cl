// AMD's and Intel's matrix instructions in plain code, for PoCL. layer.cc puts this ahead of the
// vendor's matrix_unit.cl, and gives each kernel's `shared` the room for `lanes` to exchange
// operands.
//
// D = A * B + D, for A[M][16] and B[16][N]. Each macro says which lane of a subgroup holds an
// element, or which of that lane's 16-bit places. They follow the documents that the matrix_unit.cl
// files name, and not those files.

#ifndef RDNA  // DPAS
#define D_COLUMNS SUBGROUP
#define D_ROW(lane, i) (i)
#define A_LANE(lane, m, k) ((k) / (16 / SUBGROUP))
#define A_PLACE(m, k) ((m) * (16 / SUBGROUP) + (k) % (16 / SUBGROUP))
#define B_LANE(lane, n, k) (n)
#define B_PLACE(n, k) (k)
#else
#define D_COLUMNS 16
#define B_LANE A_LANE
#define B_PLACE A_PLACE
#if RDNA == 3  // Each 16 lanes have a copy of A and B.
#define D_ROW(lane, i) ((i) * (SUBGROUP / 16) + (lane) / 16)
#define A_LANE(lane, m, k) ((lane) / 16 * 16 + (m))
#define A_PLACE(m, k) (k)
#elif RDNA == 4 && SUBGROUP == 32
#define D_ROW(lane, i) ((lane) / 16 * 8 + (i))
#define A_LANE(lane, m, k) ((k) / 4 % 2 * 16 + (m))
#define A_PLACE(m, k) ((k) / 8 * 4 + (k) % 4)
#else
#if RDNA == 4
#define D_ROW(lane, i) ((lane) / 16 % 2 * 8 + (lane) / 32 * 4 + (i))
#else
#define D_ROW(lane, i) ((lane) / 16 * 4 + (i))
#endif
#define A_LANE(lane, m, k) ((k) / 4 * 16 + (m))
#define A_PLACE(m, k) ((k) % 4)
#endif
#endif

typedef struct {
  ushort a[16], b[16];
} Lane;

// Out of line, so that a kernel with many of these is quick to build.
__attribute__((noinline)) float sum_of_products(const __local Lane* lanes, uint lane, uint i,
                                                bool is_f16) {
  const uint m = D_ROW(lane, i), n = lane % D_COLUMNS;
  float sum = 0;
  for (uint k = 0; k < 16; ++k) {
    const ushort a = lanes[A_LANE(lane, m, k)].a[A_PLACE(m, k)];
    const ushort b = lanes[B_LANE(lane, n, k)].b[B_PLACE(n, k)];
    sum += is_f16 ? from_f16_x(a) * from_f16_x(b) : from_bf16_x(a) * from_bf16_x(b);
  }
  return sum;
}

#define EMULATE(is_f16, of_a, of_b, of_d)                                                          \
  ({                                                                                               \
    __auto_type own_a = of_a;                                                                      \
    __auto_type own_b = of_b;                                                                      \
    __auto_type own_d = of_d;                                                                      \
    const uint me = get_local_id(0);                                                               \
    barrier(CLK_LOCAL_MEM_FENCE);                                                                  \
    __builtin_memcpy(shared->lanes[me].a, &own_a, sizeof own_a);                                   \
    __builtin_memcpy(shared->lanes[me].b, &own_b, sizeof own_b);                                   \
    barrier(CLK_LOCAL_MEM_FENCE);                                                                  \
    for (uint place = 0; place < vec_step(own_d); ++place)                                         \
      own_d[place] +=                                                                              \
          sum_of_products(shared->lanes + me / SUBGROUP * SUBGROUP, me % SUBGROUP, place, is_f16); \
    own_d;                                                                                         \
  })

#ifndef RDNA
#define intel_sub_group_f16_f16_matrix_mad_k16(a, b, d) EMULATE(true, a, b, d)
#define intel_sub_group_bf16_bf16_matrix_mad_k16(a, b, d) EMULATE(false, a, b, d)
#elif RDNA == 3 && SUBGROUP == 32
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(a, b, d) EMULATE(true, a, b, d)
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(a, b, d) EMULATE(false, a, b, d)
#elif RDNA == 3
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w64(a, b, d) EMULATE(true, a, b, d)
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w64(a, b, d) EMULATE(false, a, b, d)
#elif RDNA == 4 && SUBGROUP == 32
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(a, b, d) EMULATE(true, a, b, d)
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(a, b, d) EMULATE(false, a, b, d)
#elif RDNA == 4
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w64_gfx12(a, b, d) EMULATE(true, a, b, d)
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w64_gfx12(a, b, d) EMULATE(false, a, b, d)
#else
#define __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, d, x, y, z) EMULATE(true, a, b, d)
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a, b, d, x, y, z) EMULATE(false, a, b, d)
#endif

// PoCL has neither of these.
#define intel_reqd_sub_group_size(size)
#undef as_half4
#undef as_half8
#undef as_half16
#define as_half4
#define as_half8
#define as_half16
