// Stores two runs of four halves as four runs of two, `pitch` apart: their transpose.
INLINE void store_transposed(__local ushort* first, uint pitch, ushort8 pair) {
  *(__local ushort2*)first = pair.s04;
  *(__local ushort2*)(first + pitch) = pair.s15;
  *(__local ushort2*)(first + 2 * pitch) = pair.s26;
  *(__local ushort2*)(first + 3 * pitch) = pair.s37;
}
