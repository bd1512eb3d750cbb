// What attention's kernels and their building blocks share. Follows programs/storage.cl.
//
// Parameters: IN, the matrices' storage type. HEAD, their width rounded up to a multiple of 32.
// IS_GPU. OWN_ROWS and TILE_ROWS, as in ops/attention_shares.cl.

typedef JOIN(bits_, IN) bits;
typedef JOIN(REAL, 2) real2;
typedef JOIN(REAL, 4) real4;

// Rows of one head, from some row on. Whatever lies outside them counts as zeros.
typedef struct {
  __global bits* first;
  uint pitch;
  int count;
  int width;
} Rows;

INLINE bool is_inside(Rows rows, int row, int column) {
  return row < rows.count && column < rows.width;
}

INLINE __global bits* address_in(Rows rows, int row, int column) {
  return rows.first + (row * rows.pitch + column);
}

// A query's shift, and the mean of the slopes of its weights. Under a mask that adds, the shift's
// second term comes third.
#if defined(MASK) && MASK_ADDS
typedef real4 Statistics;
#else
typedef real2 Statistics;
#endif

// What one step streams past a work-group's own rows: keys and values, or queries and the slopes of
// their results. Queries also have statistics, which are padded to whole tiles.
typedef struct {
  Rows matrices[2];
  const __global Statistics* statistics;  // Null for keys.
  uint step;                              // Tells the blocks where in local memory it lies.
} Tile;

// Only a GPU has the registers, and a CPU's compiler would take several times as long.
#if IS_GPU
#define FOR_EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)
#else
#define FOR_EACH(i, count) _Pragma("nounroll") for (int i = 0; i < (count); ++i)
#endif
