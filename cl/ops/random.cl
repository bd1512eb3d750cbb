// Philox4x32-10 (Salmon et al., 2011), and the uniforms that src/ir/random.h defines with it.
// Follows programs/formula.cl. `state` is the seed and the draw count.

INLINE uint4 philox(ulong2 state, ulong counter) {
  uint4 x = (uint4)((uint)counter, (uint)(counter >> 32), (uint)state.hi, (uint)(state.hi >> 32));
  uint2 key = (uint2)((uint)state.lo, (uint)(state.lo >> 32));
#pragma unroll
  for (int round = 0; round < 10; ++round) {
    const ulong p0 = (ulong)x.s0 * 0xd2511f53u, p1 = (ulong)x.s2 * 0xcd9e8d57u;
    x = (uint4)((uint)(p1 >> 32) ^ x.s1 ^ key.s0, (uint)p1, (uint)(p0 >> 32) ^ x.s3 ^ key.s1,
                (uint)p0);
    key += (uint2)(0x9e3779b9u, 0xbb67ae85u);
  }
  return x;
}

// The top `bits` bits of each element's word in `stream`.
INLINE JOIN(uint, VEC) random_bits(ulong2 state, ulong stream, ulong element, uint bits) {
  const uint4 words = philox(state, element / 4 + (stream << 56)) >> (32 - bits);
#if WIDTH == 4
  return words;
#else
  const uint2 pair = element & 2 ? words.hi : words.lo;
  return element & 1 ? pair.hi : pair.lo;
#endif
}

#define STATE (random_state ? vload2(0, random_state) : (ulong2)(seed, draws))
#define RANDOM_BITS(T, stream, bits) CONVERT(T, VEC)(random_bits(STATE, stream, element, bits))
#define uniform_float(which) (RANDOM_BITS(float, 2 * which, 24) * 0x1p-24f)
#define uniform_double(which) \
  (RANDOM_BITS(double, 2 * which, 32) * 0x1p-32 + RANDOM_BITS(double, 2 * which + 1, 21) * 0x1p-53)
