// Hopper's asynchronous machinery as OpenCL C functions: mbarriers and the tensor memory
// accelerator (TMA). Arguments of type uint that name local memory are shared_address() values.
//
// Parameters: IN_BYTES, the size of the operands' elements, and IS_F16.

// No build option selects sm_90a, so instructions that need it pass through the compiler as PTX
// comments, and the host uncomments them (RetargetToSm90a). One prefix covers one line.
#define SM90A "//sm90a "

// For the start of a long kernel. The first build is wanted only for its PTX, and this spares the
// assembler the rest of it. The host takes it out.
#define SKIP_UNTIL_RETARGETED asm volatile("exit; //until sm90a")

// The 32-bit address that PTX's .shared instructions take.
INLINE uint shared_address(const __local void* pointer) { return (uint)(size_t)pointer; }

// ---- mbarriers: a phase ends when all arrivals, and all expected bytes, have come ----

// A protocol bug then ends in a launch error instead of a hung card.
#define MAX_WAIT_TRIES (1 << 20)

INLINE void mbarrier_init(uint mbarrier, uint arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
               :
               : "r"(mbarrier), "r"(arrivals)
               : "memory");
}

INLINE void mbarrier_arrive(uint mbarrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" : : "r"(mbarrier) : "memory");
}

INLINE void mbarrier_arrive_expecting(uint mbarrier, uint bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :
               : "r"(mbarrier), "r"(bytes)
               : "memory");
}

// Waits for the end of the phase with this parity. On a new mbarrier, parity 1 has already ended.
INLINE void mbarrier_wait(uint mbarrier, uint parity) {
  for (uint tries = 0;; ++tries) {
    uint ended;
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; "
        "selp.u32 %0, 1, 0, p; }"
        : "=r"(ended)
        : "r"(mbarrier), "r"(parity)
        : "memory");
    if (ended) return;
    if (tries == MAX_WAIT_TRIES) asm volatile("trap;");
  }
}

// ---- TMA: one thread moves a box from a matrix to local memory ----

// Every box is 64 rows of eight chunks, which the hardware permutes so that one column of eight
// rows covers all the banks. It must start on a boundary of those eight rows.
#define CHUNK_BYTES 16
#define ROW_BYTES 128
#define BOX_ROWS 64
#define BOX_BYTES (BOX_ROWS * ROW_BYTES)
#define SWIZZLE_BYTES (8 * ROW_BYTES)

typedef struct __attribute__((aligned(128))) {
  ulong opaque[16];
} TensorMap;

// Encodings from the PTX manual's table for tensormap.replace.
// The type tf32 is f32 in memory, rounded on load; wgmma by itself would truncate.
#define MAP_TYPE (IN_BYTES == 4 ? 11 : IS_F16 ? 6 : 10)
#define MAP_SWIZZLE_128_BYTES 3

#define SET_FIELD(map, field, operands, value)                              \
  asm volatile(SM90A "tensormap.replace.tile." field " [%0], " operands ";" \
               :                                                            \
               : "l"(map), value                                            \
               : "memory")

// Stands in for cuTensorMapEncodeTiled. Fields left at zero mean: no interleave, zero fill.
// `sizes` is (columns, rows, batches); `pitch` and `batch_step` count elements.
INLINE void encode_map(__global TensorMap* map, const __global void* first, int3 sizes, long pitch,
                       long batch_step) {
  for (int i = 0; i < sizeof(TensorMap) / sizeof(ulong); ++i) map->opaque[i] = 0;
  SET_FIELD(map, "global_address.global.b1024.b64", "%1", "l"(first));
  SET_FIELD(map, "elemtype.global.b1024.b32", "%1", "n"(MAP_TYPE));
  SET_FIELD(map, "rank.global.b1024.b32", "%1", "n"(3 - 1));  // dimensions minus one
  SET_FIELD(map, "global_dim.global.b1024.b32", "0, %1", "r"(sizes.x));
  SET_FIELD(map, "global_dim.global.b1024.b32", "1, %1", "r"(sizes.y));
  SET_FIELD(map, "global_dim.global.b1024.b32", "2, %1", "r"(sizes.z));
  SET_FIELD(map, "global_stride.global.b1024.b64", "0, %1", "l"(pitch * IN_BYTES));
  SET_FIELD(map, "global_stride.global.b1024.b64", "1, %1", "l"(batch_step * IN_BYTES));
  SET_FIELD(map, "box_dim.global.b1024.b32", "0, %1", "r"(ROW_BYTES / IN_BYTES));
  SET_FIELD(map, "box_dim.global.b1024.b32", "1, %1", "r"(BOX_ROWS));
  SET_FIELD(map, "box_dim.global.b1024.b32", "2, %1", "r"(1));
  SET_FIELD(map, "element_stride.global.b1024.b32", "0, %1", "r"(1));
  SET_FIELD(map, "element_stride.global.b1024.b32", "1, %1", "r"(1));
  SET_FIELD(map, "element_stride.global.b1024.b32", "2, %1", "r"(1));
  SET_FIELD(map, "swizzle_mode.global.b1024.b32", "%1", "n"(MAP_SWIZZLE_128_BYTES));
}

// TMA reads maps through a cache of its own: the writer releases, and each user acquires.
INLINE void release_maps(void) {
  asm volatile("fence.proxy.tensormap::generic.release.gpu;" : : : "memory");
}

INLINE void acquire_map(const __global TensorMap* map) {
  asm volatile(
      "{ .reg .b64 map; cvta.global.u64 map, %0; "
      "fence.proxy.tensormap::generic.acquire.gpu [map], 128; }"
      :
      : "l"(map)
      : "memory");
}

// Makes this thread's ordinary writes to local memory visible to TMA and wgmma.
INLINE void fence_async_proxy(void) {
  asm volatile("fence.proxy.async.shared::cta;" : : : "memory");
}

// `at` is (column, row, batch). Elements outside the matrix arrive as zeros, and count as bytes
// too.
INLINE void tma_load(uint box, const __global TensorMap* map, int3 at, uint mbarrier) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3, %4}], [%5];"
      :
      : "r"(box), "l"(map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(mbarrier)
      : "memory");
}
