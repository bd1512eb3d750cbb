// A matrix unit, as gemm/matrix_units.cl describes one, for AMD's WMMA and MFMA. The instruction's
// A holds our columns, and its B our rows.
//
// The layouts are from the chapters on these instructions in AMD's "RDNA3", "RDNA4" and "AMD
// Instinct MI200" Instruction Set Architecture guides, as AMD's Matrix Instruction Calculator
// prints them. Lane i has line i % 16 of A and B, and column i % 16 of D. Each 16 lanes have their
// own rows of D and, but for RDNA 3, their own terms. Since A and B share those out alike, any
// order of them serves.
//
// Parameters: SUBGROUP, the size of a wave. RDNA is 3 or 4, or 0 for CDNA. IS_F16.

#if IS_F16 && defined(cl_khr_fp16)
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#endif

#define UNIT_ROWS 16
#define UNIT_COLUMNS 16
#if SUBGROUP == 32
#define UNIT_SUMS 8
#else
#define UNIT_SUMS 4
#endif

#if RDNA == 3
#define TERMS 16
#else
#define TERMS UNIT_SUMS
#endif

typedef JOIN(short, TERMS) RowFragment;
typedef RowFragment ColumnFragment;
typedef JOIN(float, UNIT_SUMS) UnitSums;

INLINE RowFragment load_line(const __local ushort* line) {
#if RDNA == 3
  return (short16)(((const __local short8*)line)[0], ((const __local short8*)line)[1]);
#else
  return ((const __local RowFragment*)line)[(uint)get_local_id(0) % SUBGROUP / 16];
#endif
}

INLINE RowFragment load_rows(const __local ushort* first, uint pitch) {
  return load_line(first + (uint)get_local_id(0) % 16 * pitch);
}

// Each line of A is given the column that makes a lane's sums adjacent.
INLINE ColumnFragment load_columns(const __local ushort* first, uint pitch) {
  const uint line = (uint)get_local_id(0) % 16, sixteens = SUBGROUP / 16;
#if RDNA == 3
  const uint column = line % sixteens * UNIT_SUMS + line / sixteens;
#elif RDNA == 4 && SUBGROUP == 64
  const uint column = line / 4 % 2 * 8 + line / 8 * 4 + line % 4;
#else
  const uint column = line;
#endif
  return load_line(first + column * pitch);
}

#if IS_F16
#define OPERAND JOIN(as_half, TERMS)
#else
#define OPERAND
#endif
#define WMMA JOIN(JOIN(JOIN(__builtin_amdgcn_wmma_f32_16x16x16_, IN), _w), SUBGROUP)

#if RDNA == 3
#define MULTIPLY_UNIT(columns, rows, sums) WMMA(OPERAND(columns), OPERAND(rows), sums)
#elif RDNA == 4
#define MULTIPLY_UNIT(columns, rows, sums) JOIN(WMMA, _gfx12)(OPERAND(columns), OPERAND(rows), sums)
#elif IS_F16
#define MULTIPLY_UNIT(columns, rows, sums) \
  __builtin_amdgcn_mfma_f32_16x16x16f16(OPERAND(columns), OPERAND(rows), sums, 0, 0, 0)
#else
#define MULTIPLY_UNIT(columns, rows, sums) \
  __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(columns, rows, sums, 0, 0, 0)
#endif
