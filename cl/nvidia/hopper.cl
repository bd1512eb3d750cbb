// Hopper's asynchronous machinery as OpenCL C functions: mbarriers and the tensor memory
// accelerator (TMA). Follows warps.cl. Arguments of type uint that name local memory are
// shared_address() values.

// No build option selects sm_90a, so instructions that need it pass through the compiler as PTX
// comments, and the host uncomments them (RetargetToSm90a). One prefix covers one line.
#define SM90A "//sm90a "

// For the start of a long kernel. The first build is wanted only for its PTX, and this spares the
// assembler the rest of it. The host takes it out.
#define SKIP_UNTIL_RETARGETED asm volatile("exit; //until sm90a")

#define WARPGROUP_WARPS 4
#define WARPGROUP_SIZE (WARPGROUP_WARPS * WARP_SIZE)

// ---- Warps with different jobs ----

// For a value that is the same across the warp. The shuffle proves that to ptxas, which can then
// keep wgmma's descriptors in uniform registers.
INLINE int uniform(int value) {
  asm volatile("shfl.sync.idx.b32 %0, %0, 0, 31, -1;" : "+r"(value));
  return value;
}

INLINE uint warp_number(void) { return uniform((uint)get_local_id(0) / WARP_SIZE); }

// A whole warpgroup gives up registers, or waits to take those that another gave up. ptxas
// ignores these if the warpgroups run any code in common afterwards.
#define KEEP_REGISTERS(count) \
  asm volatile(SM90A "setmaxnreg.dec.sync.aligned.u32 %0;" : : "n"(count))
#define TAKE_REGISTERS(count) \
  asm volatile(SM90A "setmaxnreg.inc.sync.aligned.u32 %0;" : : "n"(count))

// Some warps wait for the signal of others, through a barrier from 1 to 15, and do not spin.
// `warps` counts both kinds.
#define AWAIT_SIGNAL(barrier, warps) \
  asm volatile("bar.sync %0, %1;" : : "r"(barrier), "n"((warps)*WARP_SIZE) : "memory")
#define GIVE_SIGNAL(barrier, warps) \
  asm volatile("bar.arrive %0, %1;" : : "r"(barrier), "n"((warps)*WARP_SIZE) : "memory")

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
// The loop is written in PTX to promise that the warp stays together in it.
INLINE void mbarrier_wait(uint mbarrier, uint parity) {
  asm volatile(
      "{ .reg .pred p; .reg .u32 tries; mov.u32 tries, 0;\n"
      "AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @p bra.uni ENDED;\n"
      "add.u32 tries, tries, 1; setp.lt.u32 p, tries, %2; @p bra.uni AGAIN; trap;\n"
      "ENDED: }"
      :
      : "r"(mbarrier), "r"(parity), "n"(MAX_WAIT_TRIES)
      : "memory");
}

INLINE void mbarrier_wait_unbounded(uint mbarrier, uint parity) {
  asm volatile(
      "{ .reg .pred p;\n"
      "AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra.uni AGAIN; }"
      :
      : "r"(mbarrier), "r"(parity)
      : "memory");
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

// The first of a buffer of maps is none, but a counter that is 0 between launches.
#define COUNTER_OF(maps) ((__global uint*)(maps))

// TMA reads maps through a cache of its own, so each user acquires them.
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

// `at` is (column, row, head, batch). Elements outside the matrix arrive as zeros, and count as
// bytes too.
INLINE void tma_load(uint box, const __global TensorMap* map, int4 at, uint mbarrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3, %4, %5}], [%6];"
      :
      : "r"(box), "l"(map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(mbarrier)
      : "memory");
}

// The same for adjacent chunks, which stay in order.
INLINE void tma_load_bytes(uint to, const __global void* from, uint bytes, uint mbarrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
      :
      : "r"(to), "l"(from), "r"(bytes), "r"(mbarrier)
      : "memory");
}
