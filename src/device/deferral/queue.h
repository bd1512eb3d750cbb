// The ops of a device's default stream that are validated, but not yet launched.
//
// The submitting thread adds ops to a draft, and cuts that into windows. One thread at a time
// issues the windows, in order: the queue's own, so that the program need not wait for the driver,
// or whoever is waiting for them. The CPU has no such thread, since it would compute too.
//
// If a window lacks memory, the queue stalls, and takes no more ops until a flush gets through.
#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>
#include <unordered_set>

#include "base/fork.h"
#include "device/deferral/builders.h"
#include "device/deferral/draft.h"
#include "device/deferral/schedule_cache.h"
#include "memory/backlog.h"

namespace cleat::internal {

class DeferredQueue final : public Backlog, public std::enable_shared_from_this<DeferredQueue> {
 public:
  explicit DeferredQueue(Engine& engine) : engine_(engine) {}

  bool is_open() const { return is_open_ && !was_forked(); }
  bool is_empty() const { return issued() == added_; }

  // Both take the op or the window, unless the queue has just closed or stalled. A window must have
  // its schedule, and no null block but temporaries.
  bool TryAdd(Op& op);
  bool TryAdd(std::unique_ptr<OpWindow>& window);

  // Whether the pool can promise so many more bytes, if need be once the queue has let go of its
  // blocks. If not, the caller should allocate and run at once, and so learn of a shortage itself.
  bool MakeRoom(size_t bytes);

  // Inside a piece of work, none of these does anything.
  void Flush();  // Throws OutOfMemory if it stalls.
  void FlushFor(const BlockImpl& block) override;
  void FlushAndTellOnce();  // Throws OutOfMemory only if nobody has been told of that stall.
  void FlushWhatFits();     // Never throws that.

  Builders& builders();
  void AwaitBuilds();

  // Issues what is still wanted, and ends the threads. From then on nothing is deferred.
  void Close() noexcept;
  static void CloseAll() noexcept;

 private:
  using Lock = std::unique_lock<std::mutex>;

  bool was_forked() const { return !engine_is_host_ && fork_.was_forked(); }

  // With mutex_ held.
  void Enroll();
  void Cut(size_t count);
  void StartOnWindows(Lock& lock);
  void AwaitIssue(Lock& lock, uint64_t serial);
  void IssueFirst(Lock& lock);
  void DropUnwanted();

  // Gives the shortage that stopped it, if any.
  std::exception_ptr TryFlushing();
  void Serve();
  void ScoutAhead();

  Engine& engine_;
  const bool engine_is_host_ = engine_.is_host();
  const ForkWatch fork_;
  std::atomic<bool> is_open_ = true;
  std::atomic<uint64_t> added_ = 0;

  std::mutex mutex_;
  Draft draft_;
  std::deque<std::unique_ptr<OpWindow>> windows_;
  bool is_enrolled_ = false;
  bool is_closed_ = false;
  bool is_issuing_ = false;
  std::exception_ptr shortage_;  // Why it is stalled.
  std::atomic<bool> was_shortage_told_ = false;

  // A forked child leaves these as they are.
  struct Issuer {
    std::thread thread;
    std::condition_variable has_windows;
    std::condition_variable made_progress;
  };
  std::unique_ptr<Issuer> issuer_ = std::make_unique<Issuer>();
  std::unique_ptr<Builders> builders_ = std::make_unique<Builders>();
  std::unique_ptr<ScheduleCache> schedules_ = std::make_unique<ScheduleCache>();

  std::unordered_set<uint64_t> scouted_;  // Hashes of structures. Only the issuing thread uses it.
};

}  // namespace cleat::internal
