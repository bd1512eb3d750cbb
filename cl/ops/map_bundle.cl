// One member of a MapBundle, as a function. src/opencl/ops/map_bundle.cc includes this after each
// member's programs/arguments.cl, whose names it numbers, and then writes the kernel that calls
// them.

INLINE void map_member(BUFFERS const Arguments arguments, uint element) {
  index_t at[OPERANDS];
  locate_origin(&arguments, at);
  locate(&arguments, 0, RANK, element, at);
  COMPUTE
  STORE_OUTPUTS
}

#undef RANK
#undef OPERANDS
#undef SCALARS
#undef INDEX
#undef BUFFERS
#undef BUFFER_NAMES
#undef COMPUTE
#undef STORE_OUTPUTS
