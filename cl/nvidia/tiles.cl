// The problem and the tiles of gemm_wgmma.cl. It computes C[m, n] = sum over k of A[m, k] B[k, n]
// on row-major matrices, and src/opencl/wgmma.cc describes the problem with macros:
//   IN, OUT                 element types: HALF, or F32 (multiplied as tf32)
//   IS_F16                  1 when a HALF is f16, and 0 when it is bf16
//   A_K_MAJOR, B_K_MAJOR    1 when k is the operand's contiguous index (NT: 1 1, NN: 1 0, TN: 0 0)
//   TILE_M, TILE_N          the part of C that a work-group computes at a time
// A pitch is the distance between rows, in elements.

// A type's code is its size in bytes.
#define HALF 2
#define F32 4

// Accumulator arrays stay in registers only if every function that touches them is inlined.
#define INLINE static inline __attribute__((always_inline))

#define WARP_SIZE 32

// Tiles in local memory have 128-byte rows, made of eight 16-byte chunks.
#define ROW_BYTES 128
#define CHUNK_BYTES 16
#define SWIZZLE_ROWS 8

INLINE int ceil_div(int a, int b) { return (a + b - 1) / b; }

// The 32-bit address that PTX's .shared instructions take.
INLINE uint shared_address(const __local void* pointer) { return (uint)(size_t)pointer; }

// Offset of a byte in a tile under the hardware's "128-byte swizzle", which permutes the chunks of
// each row so that one column of eight rows covers all the banks.
INLINE uint swizzle(uint row, uint byte) {
  return row * ROW_BYTES + (byte ^ (row % SWIZZLE_ROWS * CHUNK_BYTES));
}

// The first (row, column) of a tile of C. Tiles are numbered down bands of BAND_TILES tiles, so
// that the ones in flight together form a near-square and share their operands in the L2 cache.
#define BAND_TILES 16
INLINE int2 tile_origin(int tile, int m, int n) {
  const int rows = ceil_div(m, TILE_M), columns = ceil_div(n, TILE_N);
  const int first_row = tile / (BAND_TILES * columns) * BAND_TILES;
  const int in_band = tile - first_row * columns;
  const int height = min(BAND_TILES, rows - first_row);
  return (int2)((first_row + in_band % height) * TILE_M, in_band / height * TILE_N);
}
