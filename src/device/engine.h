#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <unordered_map>

#include "cleat/device.h"
#include "device/deferral/policy.h"
#include "device/fusion/touch.h"
#include "device/lane.h"
#include "device/launch_cache.h"
#include "device/plan.h"
#include "ir/op.h"

namespace cleat::internal {

class DeferredQueue;
class Pool;
class Profiler;
class Reaper;

// One submission: an op that is yet to be prepared, or a user's function that needs no preparing.
struct Step {
  Work work;
  std::optional<Op> op = std::nullopt;
  std::vector<Touch> touches = {};  // For a function that does not use the whole of its blocks.
  bool is_fence = false;  // Whether fusion keeps what is before it and what is after it apart.
};

// The part of a device that is the same for every backend, and its face towards the layers above.
class Engine {
 public:
  Engine(Device& device, const DeviceSetup& setup);
  ~Engine();

  // For a backend's destructor, since deferred ops need the backend.
  void CloseQueue() noexcept;

  static Engine& Of(const Device& device) { return *device.engine_; }

  int id() const { return id_; }
  const DeviceSpec& spec() const { return *spec_; }

  // ---- Memory ----

  // Under Sequence::Record a block of the device's own is deferred, since it may be a temporary.
  BlockHandle NewBlock(size_t size, Place place);
  BlockHandle NewPromisedBlock(size_t size, Place place);  // Also wherever ops are deferred.
  BlockHandle NewDeferredBlock(size_t size, Place place);  // Gets memory when work needs it.
  void GiveMemory(const BlockImpl& block);
  BlockHandle Borrow(std::unique_ptr<Memory> memory, Place place, std::function<void()> release);
  Pool& PoolFor(Place place) const;
  void TrimMemory();

  // Keeps a block alive for a user who holds only a pointer.
  Block* Keep(BlockHandle block);
  void Drop(Block* block);

  // Whether the device computes in the host's memory.
  bool is_host() const { return address_space_ == nullptr; }

  // Whether this device's kernels can work on the block; copies reach host memory too.
  bool ComputesOn(const BlockImpl& block) const { return block.address_space() == address_space_; }
  // Whether, beyond that, it allocated the block itself, or there is nothing in it.
  bool Owns(const BlockImpl& block) const;
  void RequireReachable(std::string_view op, const BlockImpl& block) const;

  // ---- Work ----

  void Exec(std::string name, std::function<void(Context*)> fn, Footprint footprint, bool use_rand);

  // Validates, then records, defers or submits. Returns the end of the work, if it was submitted.
  Ticket Run(Op&& op);

  // Records or submits work that needs no validating.
  Ticket Submit(Step&& step);

  // Copies between a view and packed elements of `dtype`, which are the caller's again on return.
  void Upload(std::string_view name, const View& destination, const void* source, DType dtype);
  void Download(std::string_view name, void* destination, DType dtype, const View& source);

  void Prepare(Op&& op, Plan& plan) { device_.Prepare(std::move(op), plan); }
  bool MayRefuse(const Op& op) const { return device_.MayRefuse(op); }

  DeferredQueue& queue() const { return *queue_; }
  const DeferralPolicy& deferral() const { return deferral_; }

  // Issues the deferred ops that work on the current stream must follow.
  void IssueDeferredBefore(const Footprint& footprint);

  bool is_profiling() const { return is_profiling_; }

  // Appends the launches of a step to `work`, and their scratch to its footprint.
  void Compile(Step&& step, Work& work, ScratchShelf* shelf = nullptr);

  void SetProfiling(bool is_on);
  std::vector<ProfileRecord> TakeProfile();

  // Where the calling thread's work goes.
  Lane& CurrentLane();
  void EnterLane(Lane& lane) const;  // Until the thread's next LeaveLane.
  static void LeaveLane();
  Context& DefaultContext();
  Lane& LaneOf(std::string_view action,
               const Context& context);  // Throws unless work may go there.
  std::shared_ptr<Lane> NewLane(bool is_default);
  void Sync();

  bool IsRecording() const;  // On the calling thread.

  // Throws if the calling thread is recording for this device.
  void RequireNotRecording(std::string_view action) const;

  // Throws if the calling thread may not submit work on these blocks now.
  void CheckSubmission(const Footprint& footprint) const;

  // Call before submitting work to the current lane.
  void OfferInterrupts(const Work& work);

  const std::shared_ptr<PendingFailure>& pending_failure() const { return failure_; }

  // A scalar that grows, and may wrap round, whenever work meets a Fault. That is not tracked as a
  // write, so whoever reads it has to follow that work for other reasons.
  View FaultCount();

  // ---- Random numbers ----

  View RandomState();
  void SetRandSeed(uint64_t seed, uint64_t draws);

 private:
  Ticket SubmitNow(Step&& step);
  std::vector<std::shared_ptr<Lane>> Lanes();

  Device& device_;
  const int id_;
  const std::unique_ptr<DeviceSpec> spec_;
  const void* const address_space_;
  std::array<std::shared_ptr<Pool>, 3> pools_;  // Host, pinned and device.
  const std::shared_ptr<Reaper> reaper_;
  const std::unique_ptr<Profiler> profiler_;
  std::atomic<bool> is_profiling_ = false;
  std::atomic<bool> has_profiled_ = false;
  const std::shared_ptr<PendingFailure> failure_ = std::make_shared<PendingFailure>();

  const std::shared_ptr<DeferredQueue> queue_;
  const DeferralPolicy deferral_;
  LaunchCache launch_cache_;
  std::mt19937 host_generator_;  // In write lists, random_state_ stands for it too.

  // Made at first use: while the Engine is constructed, the backend does not exist yet.
  std::once_flag default_lane_made_;
  std::shared_ptr<Lane> default_lane_;
  std::unique_ptr<Context> default_context_;
  std::once_flag fault_count_made_;
  BlockHandle fault_count_;
  std::once_flag random_state_made_;
  BlockHandle random_state_;
  std::atomic<bool> has_random_state_ = false;

  std::mutex mutex_;
  std::vector<std::weak_ptr<Lane>> lanes_;
  std::atomic<int> streams_made_ = 0;
  std::unordered_map<Block*, BlockHandle> kept_blocks_;
};

}  // namespace cleat::internal
