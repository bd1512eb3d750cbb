// A stream, as the backends implement it.
//
// A piece of work passes three stages. It is *submitted*: it has a serial number and is in the
// history of its blocks. It is *issued*: its launches have been called. It has *ended*: the
// processor is done with it. On the CPU, issued means ended.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>

#include "device/work.h"
#include "ir/fault.h"
#include "memory/timeline.h"

struct _cl_command_queue;  // NOLINT(bugprone-reserved-identifier): OpenCL's name

namespace cleat::internal {

// The first failure of a device's queued work that nobody has been told of. Its lanes share it,
// because a result on one may rest on failed work on another.
class PendingFailure {
 public:
  void Set(std::exception_ptr failure);
  void ThrowIfSet();

  // Takes on the failure of a device whose work this one rests on, once. That device keeps it too.
  bool Inherit(PendingFailure& other);

  // Engine::FaultCount as the host last saw it. On the CPU, this is that count.
  std::atomic<uint32_t> faults = 0;

  // What it was when ThrowIfSet last threw, without wrapping round.
  uint64_t faults_told() const { return faults_told_.load(std::memory_order_relaxed); }

 private:
  std::atomic<uint64_t> faults_told_ = 0;
  std::atomic<bool> is_set_ = false;
  std::mutex mutex_;
  std::exception_ptr failure_;
  std::exception_ptr last_inherited_;
};

inline std::atomic<void (*)()> interrupt_check = nullptr;  // See SetInterruptCheck.

// By itself, a lane that computes on the submitting thread.
class Lane : public Timeline, public std::enable_shared_from_this<Lane> {
 public:
  using Deadline = std::optional<std::chrono::steady_clock::time_point>;

  explicit Lane(std::shared_ptr<PendingFailure> failure) : failure_(std::move(failure)) {}

  // Orders `work` behind whatever conflicts with it, starts it, and returns its serial number.
  uint64_t Submit(const std::shared_ptr<const Work>& work);

  // The serial number of the latest work.
  uint64_t submitted() const { return submitted_; }

  uint64_t issued() const { return issued_; }

  // Like submitted(), but makes a later wait on it return without waiting for newer work.
  virtual uint64_t Mark() { return submitted_; }

  // For a launch: gives a function with which any thread can wait for the launches before it.
  virtual std::function<void()> MarkLaunches() {
    return [] {};
  }

  void Wait(uint64_t serial) final { WaitUntil(serial, std::nullopt); }
  void OfferInterrupts(uint64_t serial);  // Waits, but only if there is a check to call meanwhile.
  void WaitQuietly(uint64_t serial) noexcept final;
  bool WaitUntil(uint64_t serial, Deadline deadline);  // False if the deadline came first.
  void Drain() override {}

  // For a launch, on any thread: counts a fault that the host has found, and leaves it for the next
  // wait or read, as a kernel's is.
  void Report(const Fault& fault);

  // The same for a deferred op that could not be launched, so that optimizers skip their update.
  void ReportFailedOp(std::exception_ptr failure) noexcept;

  // Has the processor begin on the issued work, which a driver may hold back until there is more.
  virtual void Commence() {}

  // Begins with Engine::FaultCount.
  virtual std::unique_ptr<Memory> FaultCountMemory() const;

  // Waits until the lane holds no work, and so none of its blocks.
  virtual void AwaitRelease() {}

  // Called once by the owner, after its last submission.
  virtual void Close() noexcept { WaitQuietly(submitted_); }

  // Nanoseconds on the processor's clock. Gives nothing until the time has come, and a negative
  // number if the work failed.
  using Timestamp = std::function<std::optional<int64_t>()>;
  struct Span {
    Timestamp start;
    Timestamp end;
  };
  virtual Span RunTimed(const std::function<void(Lane&)>& launch);

  // For a launch: when the launches before it end. Later ones do not begin before then.
  virtual Timestamp Now();

  virtual _cl_command_queue* queue() const { return nullptr; }

  // A device's lanes, and no others, share its PendingFailure.
  bool SharesDeviceWith(const PendingFailure& failure) const { return failure_.get() == &failure; }
  bool SharesDeviceWith(const Lane& other) const { return failure_ == other.failure_; }

  // Set once by the Engine.
  int number = 0;  // 0 for the default stream.
  std::weak_ptr<Pool> device_pool;

 protected:
  // Arranges for RunLaunches and then MarkIssued to be called. Called in serial order.
  virtual void Start(const std::shared_ptr<const Work>& work, const Ticket& ticket,
                     const std::vector<Ticket>& after);
  void RunLaunches(const Work& work, const Ticket& ticket, const std::vector<Ticket>& after);
  void MarkIssued(const Work& work, uint64_t serial);

  // Makes what is launched next follow `ticket`, which is on another timeline.
  virtual void Follow(const Ticket& ticket);

  // Adds one to Engine::FaultCount, for the work that is launched from now on.
  virtual void CountFault() { ++failure_->faults; }

  // Called when the launches of `work` have been made, even if one threw.
  virtual void OnIssued(const Work& /*work*/, uint64_t serial) noexcept { MarkReached(serial); }

  // Waits for issued work to end, and puts its failure in failure(). False if time ran out.
  virtual bool AwaitEnd(uint64_t /*serial*/, Deadline /*deadline*/) { return true; }

  // Throws if the thread that issues the work is gone.
  virtual void RequireIssuer() const {}

  bool AwaitIssue(uint64_t serial, Deadline deadline);
  PendingFailure& failure() const { return *failure_; }

 private:
  bool Await(uint64_t serial, Deadline deadline);
  bool AwaitInterruptibly(uint64_t serial, Deadline deadline);

  const std::shared_ptr<PendingFailure> failure_;

  std::mutex submit_mutex_;  // Makes tracking and starting one step.
  std::atomic<uint64_t> submitted_ = 0;

  std::mutex issued_mutex_;
  std::condition_variable issued_changed_;
  std::atomic<uint64_t> issued_ = 0;
};

}  // namespace cleat::internal
