#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "cleat/block.h"
#include "cleat/context.h"
#include "cleat/error.h"
#include "cleat/thread_context.h"

namespace cleat {

class DeviceSpec;  // In "cleat/device_spec.pb.h".

namespace internal {
class Engine;
class Lane;
class Plan;
struct DeviceSetup;
struct Memory;
struct Op;
}  // namespace internal

enum CopyDirection { kHostToHost, kHostToDevice, kDeviceToHost, kDeviceToDevice };

struct DeviceInfo {
  std::string name;
  std::string type;      // "CPU", "GPU" or "ACCELERATOR"
  std::string platform;  // The OpenCL platform; empty for CppCPU.
  std::string driver;
  std::string spec;  // The shortest text that makes OpenDevice choose this device.
  uint64_t memory_bytes = 0;
  std::vector<std::string> precisions;      // Of "f64", "f32", "tf32", "f16" and "bf16".
  std::vector<std::string> gemm_providers;  // Those that work, the preferred one first.
  std::vector<std::string> notes;           // Why something is missing above.

  // The device's limits. CppCPU runs no kernels, so it has no work-groups, local memory or
  // subgroups: those are 0 or empty.
  uint64_t max_buffer_bytes = 0;    // The largest block, which may be less than all the memory.
  int64_t max_work_group_size = 0;  // In work-items. A kernel's own limit may be lower.
  uint64_t local_memory_bytes = 0;  // For one work-group.
  std::vector<int> subgroup_sizes;  // Ascending; empty if the driver does not say.
  int64_t compute_units = 0;        // On CppCPU, the threads that it computes with.
};

struct MemoryStats {
  size_t in_use = 0;          // Bytes behind live blocks, scratch included.
  size_t cached = 0;          // Bytes kept for reuse.
  size_t peak = 0;            // The most that in_use has been.
  size_t limit = 0;           // The most that in_use + cached may be.
  uint64_t driver_calls = 0;  // Allocations that the cache could not serve.
  size_t recent_peak = 0;     // As peak, but before any rounding, and since ResetRecentPeak.
};

// One run of an op, a copy, an Exec or a Kernel.
struct ProfileRecord {
  std::string name;
  std::string kind;      // "gemm", "map", "copy", "exec", "kernel", ...
  int stream = 0;        // 0 is the default stream; the others count in the order they were made.
  int64_t start_ns = 0;  // On the device's clock.
  int64_t end_ns = 0;
  uint64_t bytes = 0;       // Read plus written; for a copy, moved. 0 if unknown.
  uint64_t operations = 0;  // Floating-point, for matmuls.
  uint64_t tag = 0;         // The submitting thread's ThreadContext::profile_tag.
};

// Memory, ordering and math on one processor. Safe to use from many threads.
//
// The one rule: whatever the streams and threads, results equal those of running everything one
// after another in the order submitted, provided that the read and write lists are true. A failure
// of queued work is thrown by the next wait or read.
//
// A device may live on the stack. It waits for its work when it goes. Only cleat derives from it.
class Device {
 public:
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device();

  // -1 for CppCPU; N for the device that "opencl:N" names.
  int id() const;

  // The spec that this device was opened with, with the defaults filled in.
  const DeviceSpec& spec() const;

  // May take a few seconds the first time, to check kernels.
  virtual DeviceInfo info() const = 0;

  // `size` uninitialised bytes, which may be 0. On CppCPU every block is in kHost. The block lives
  // until FreeBlock or the end of the device. Throws OutOfMemory, and InvalidArgument for
  // kBorrowed.
  Block* NewBlock(size_t size, Place place = Place::kDevice);

  // The same, for a block that gives itself back. Under Sequence::Record, one that nobody owns at
  // the end is a temporary, as a tensor is. A device that defers work may likewise give it memory
  // only when that is needed.
  SharedBlock NewSharedBlock(size_t size, Place place = Place::kDevice);

  // Whether this device's math can work on the block. Copies reach others too.
  bool ComputesOn(const Block& block) const;

  // A block over your own memory, aligned for the types that you keep in it. `release`, which must
  // not throw, is called once, on any thread, when nothing holds the block and the work on it has
  // ended. Borrow a range only once at a time: order follows blocks, not addresses.
  Block* BorrowBlock(void* data, size_t size, std::function<void()> release = {});

  // Gives a block of this device back. Work that uses it still ends safely, and FreeBlock waits for
  // that work only if the memory is yours and has no `release`. A Tensor or Sequence that holds the
  // block keeps it alive. Ignores null. Throws InvalidArgument for another device's block, or a
  // freed one.
  void FreeBlock(Block* block);

  // Calls `fn` before returning. On CppCPU, conflicting work has ended by then and `fn` computes.
  // On OpenclDevice, `fn` enqueues on the context's queue, which is already ordered behind
  // conflicting work. A block in both lists is written. `fn` may call this device again, for listed
  // blocks, and no other device. Only its own thread may do that or ask a block for data(), so take
  // pointers before a parallel loop. Pass `use_rand` if it draws random numbers in any way.
  //
  // On a Stream of CppCPU, and under Sequence::Record, `fn` is called later: capture by value.
  // Throws InvalidArgument, without calling `fn`, if a block is null or another device's memory.
  void Exec(std::function<void(Context*)> fn, const std::vector<Block*>& read_blocks,
            const std::vector<Block*>& write_blocks, bool use_rand = false);

  // The same, with a name for error messages and Sequence::Describe.
  void Exec(std::string name, std::function<void(Context*)> fn,
            const std::vector<Block*>& read_blocks, const std::vector<Block*>& write_blocks,
            bool use_rand = false);

  // The same, with the name where SINGA has it. Without the second, a literal would be `use_rand`.
  void Exec(std::function<void(Context*)> fn, const std::vector<Block*>& read_blocks,
            const std::vector<Block*>& write_blocks, std::string op_name, bool use_rand = false);
  void Exec(std::function<void(Context*)> fn, const std::vector<Block*>& read_blocks,
            const std::vector<Block*>& write_blocks, const char* op_name, bool use_rand = false);

  // The context of the default stream, which lives as long as the device. `stream` is SINGA's
  // index, and anything but 0 throws InvalidArgument.
  Context* context(int stream);

  // Copies `size` bytes; offsets are in bytes too. On return the host side may be read or reused.
  // Ranges may overlap, as in memmove. An OpenclDevice also reaches the blocks of another. Throws
  // InvalidArgument, with nothing written, if a range leaves its block or `direction` contradicts
  // where the blocks are. Under Sequence::Record, bytes from a pointer are frozen, and a copy to
  // one throws.
  //
  // With a `context`, the copy goes to that context's stream instead of the current one. Throws
  // InvalidArgument if it is another device's, if an Exec is under way on another stream, and under
  // Sequence::Record.
  void CopyDataToFrom(Block* dst, const Block* src, size_t size, CopyDirection direction,
                      size_t dst_offset = 0, size_t src_offset = 0, Context* context = nullptr);
  void CopyDataFromHostPtr(Block* dst, const void* src, size_t size, size_t dst_offset = 0,
                           Context* context = nullptr);
  void CopyDataToHostPtr(void* dst, const Block* src, size_t size, size_t src_offset = 0);

  // Waits for the work submitted so far, on all streams.
  void Sync();

  // Waits for the fused kernels that are being built for deferred work that has come more than
  // once. Work never waits for those, so this only lets a benchmark start at full speed.
  void AwaitFusedKernels();

  // Restarts this device's random numbers, as the spec's `seed` does.
  void SetRandSeed(uint64_t seed);

  // Resumes them, except that Context's generator restarts.
  void SetRandState(const RandState& state);
  RandState rand_state();  // Waits.

  MemoryStats memory_stats(Place place = Place::kDevice) const;
  void ResetRecentPeak(Place place = Place::kDevice);

  // Starts or stops profiling the work that is submitted or recorded from now on. The spec's
  // `profiling: true` starts it at once, and then leaves much shorter gaps between OpenCL's
  // kernels.
  void SetProfiling(bool is_on);

  // Waits, then returns and forgets what has been profiled so far: at most a million records.
  std::vector<ProfileRecord> TakeProfile();

  // Gives cached memory back to the driver.
  void TrimMemory();

 protected:
  explicit Device(const internal::DeviceSetup& setup);

 private:
  friend class internal::Engine;

  // Fresh memory, which its destructor releases; null if the driver has none.
  virtual std::unique_ptr<internal::Memory> Allocate(Place place, size_t size) = 0;
  virtual std::shared_ptr<internal::Lane> MakeLane(bool is_default) = 0;
  // Adds the launches that carry out a valid op to `plan`.
  virtual void Prepare(internal::Op&& op, internal::Plan& plan) = 0;
  // Whether Prepare might throw Unsupported. The caller must hear that, so the op is not deferred.
  virtual bool MayRefuse(const internal::Op& /*op*/) const { return false; }

  std::unique_ptr<internal::Engine> engine_;
};

}  // namespace cleat
