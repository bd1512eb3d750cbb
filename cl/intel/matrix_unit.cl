// A matrix unit, as gemm/matrix_units.cl describes one, for Intel's DPAS. The instruction's A holds
// our columns, and its B our rows.
//
// The layouts are from Khronos's cl_intel_subgroup_matrix_multiply_accumulate, revision 1.1.0. Lane
// i has column i of B and of the result. Of A it has a component for each row, with its share of
// the terms.
//
// Parameters: SUBGROUP, the device's smallest size, which is 8 or 16. IS_F16.

#undef SUBGROUP_ATTRIBUTE
#define SUBGROUP_ATTRIBUTE __attribute__((intel_reqd_sub_group_size(SUBGROUP)))
#define UNIT_ROWS SUBGROUP
#define UNIT_COLUMNS 8
#define UNIT_SUMS 8

#if SUBGROUP == 8
#define TERMS int
#else
#define TERMS short
#endif

typedef int8 RowFragment;
typedef JOIN(TERMS, 8) ColumnFragment;
typedef float8 UnitSums;

INLINE RowFragment load_rows(const __local ushort* first, uint pitch) {
  const __local int4* line =
      (const __local int4*)(first + (uint)get_local_id(0) % SUBGROUP * pitch);
  return (int8)(line[0], line[1]);
}

INLINE ColumnFragment load_columns(const __local ushort* first, uint pitch) {
#define OF_LINE(i) ((const __local TERMS*)(first + i * pitch))[(uint)get_local_id(0) % SUBGROUP]
  return (ColumnFragment)(OF_LINE(0), OF_LINE(1), OF_LINE(2), OF_LINE(3), OF_LINE(4), OF_LINE(5),
                          OF_LINE(6), OF_LINE(7));
}

#if IS_F16
#define MULTIPLY_UNIT intel_sub_group_f16_f16_matrix_mad_k16
#else
#define MULTIPLY_UNIT intel_sub_group_bf16_bf16_matrix_mad_k16
#endif
