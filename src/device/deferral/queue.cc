#include "device/deferral/queue.h"

#include <xxhash.h>

#include <unordered_map>
#include <utility>

#include "cleat/thread_context.h"
#include "ir/structure.h"
#include "memory/pool.h"

namespace cleat::internal {
namespace {

constexpr size_t kMostWindows = 48;
constexpr size_t kMostScouted = 1 << 16;
constexpr std::chrono::milliseconds kInterruptInterval(50);

// Never destroyed, since it is needed during exit.
struct EnrolledQueues {
  std::mutex mutex;
  std::vector<std::weak_ptr<DeferredQueue>> queues;
}& enrolled = *new EnrolledQueues;

bool MayWaitForQueue() { return !serves_a_queue && WorkScope::Innermost() == nullptr; }

}  // namespace

void DeferredQueue::Enroll() {
  if (std::exchange(is_enrolled_, true)) return;
  engine_.DefaultContext();  // Its backend then knows of exit.
  const std::lock_guard lock(enrolled.mutex);
  std::erase_if(enrolled.queues, [](const auto& queue) { return queue.expired(); });
  if (!engine_is_host_) enrolled.queues.push_back(weak_from_this());
}

Builders& DeferredQueue::builders() {
  if (was_forked()) RefuseOpenclAfterFork();
  const Lock lock(mutex_);
  Enroll();
  return *builders_;
}

void DeferredQueue::AwaitBuilds() {
  builders().AwaitIdle();
  schedules_->AwaitBuilds();
}

bool DeferredQueue::TryAdd(Op& op) {
  Lock lock(mutex_);
  if (!is_open_) return false;
  Enroll();
  const uint64_t serial = added_ + 1;
  draft_.Add(std::move(op), [serial](const View& view, Access access) {
    BlockImpl& block = *view.block;
    const bool is_first = !block.was_deferred() && !block.has_memory();
    block.NoteDeferred(access, serial);
    if (access == Access::kWrite) {
      const auto [begin, end] = view.ByteRange();
      block.NoteWrite(begin, end);
    }
    return is_first;
  });
  added_.store(serial, std::memory_order_relaxed);
  if (const size_t count = draft_.DueLength(); count > 0) {
    Cut(count);
    StartOnWindows(lock);
  }
  return true;
}

bool DeferredQueue::TryAdd(std::unique_ptr<OpWindow>& window) {
  Lock lock(mutex_);
  if (!is_open_) return false;
  Enroll();
  Cut(draft_.size());
  window->last_serial = ++added_;
  for (const auto& [slot, access] : window->schedule->uses().uses) {
    if (window->blocks[slot]) window->blocks[slot]->NoteDeferred(access, window->last_serial);
  }
  windows_.push_back(std::move(window));
  StartOnWindows(lock);
  return true;
}

void DeferredQueue::Cut(size_t count) {
  if (count == 0) return;
  windows_.push_back(draft_.Take(count, /*drops_unread=*/false,
                                 [&](const OpWindow::Key& key) { return schedules_->Find(key); }));
  windows_.back()->last_serial = added_ - draft_.size();
}

void DeferredQueue::StartOnWindows(Lock& lock) {
  if (engine_is_host_) return AwaitIssue(lock, windows_.back()->last_serial);
  if (!issuer_->thread.joinable()) issuer_->thread = std::thread([this] { Serve(); });
  if (!is_issuing_) issuer_->has_windows.notify_one();
  // Only until there is room for one more, or the device might run dry.
  if (windows_.size() > kMostWindows) AwaitIssue(lock, windows_.front()->last_serial);
}

void DeferredQueue::Serve() {
  Lock lock(mutex_);
  for (;;) {
    issuer_->has_windows.wait(
        lock, [&] { return is_closed_ || (!windows_.empty() && !is_issuing_ && !shortage_); });
    if (is_closed_) return;
    IssueFirst(lock);
  }
}

// Returns early if the queue stalls.
void DeferredQueue::AwaitIssue(Lock& lock, uint64_t serial) {
  auto next_check = std::chrono::steady_clock::now() + kInterruptInterval;
  while (issued() < serial && !shortage_) {
    if (is_issuing_) {
      issuer_->made_progress.wait_until(lock, next_check);
    } else {
      IssueFirst(lock);
    }
    if (std::chrono::steady_clock::now() < next_check) continue;
    if (const auto check = interrupt_check.load(); check != nullptr && !is_closed_) {
      issuer_->has_windows.notify_one();  // The work goes on if this throws.
      lock.unlock();
      check();
      lock.lock();
    }
    next_check = std::chrono::steady_clock::now() + kInterruptInterval;
  }
  if (!windows_.empty() && !is_issuing_) issuer_->has_windows.notify_one();
}

void DeferredQueue::IssueFirst(Lock& lock) {
  OpWindow& window = *windows_.front();
  is_issuing_ = true;
  lock.unlock();
  schedules_->NoteWindow();
  std::exception_ptr shortage;
  {
    const ThreadContextScope blank({});
    serves_a_queue = true;
    Lane& lane = engine_.CurrentLane();
    try {
      if (!window.schedule && !window.has_begun()) {
        schedules_->NoteMiss(window, engine_);
        window.schedule = schedules_->Find(window.key);
      }
      window.Issue(engine_, lane, [this] { ScoutAhead(); });
      lane.Commence();
      window.ops.clear();  // Not under the lock.
    } catch (const OutOfMemory& error) {
      shortage = std::make_exception_ptr(OutOfMemory(
          fmt::format("{}. Deferred work needs that, and will go on once there is room, or be "
                      "dropped with the tensors that rest on it",
                      error.what())));
    } catch (...) {
      lane.ReportFailedOp(std::current_exception());
    }
    serves_a_queue = false;
  }
  lock.lock();
  is_issuing_ = false;
  shortage_ = shortage;
  is_open_ = !is_closed_ && !shortage;
  if (!shortage) {
    was_shortage_told_ = false;
    issued_.store(window.last_serial, std::memory_order_release);
    windows_.pop_front();
  }
  issuer_->made_progress.notify_all();
}

// The ops behind a slow one are likely to need programs too, which can be built side by side.
void DeferredQueue::ScoutAhead() {
  if (engine_is_host_) return;
  std::vector<OpWindow*> windows;
  for (const Lock lock(mutex_); const std::unique_ptr<OpWindow>& window : windows_) {
    if (!window->schedule && !std::exchange(window->was_scouted, true))
      windows.push_back(window.get());
  }
  if (scouted_.size() > kMostScouted) scouted_.clear();
  for (const OpWindow* window : windows) {
    for (size_t i = 0; i < window->ops.size() && !builders_->is_swamped(); ++i) {
      if (window->is_finished(i)) continue;
      std::vector<uint64_t> words;
      std::vector<Scalar> numbers;
      AppendStructure(window->ops[i], words, numbers);
      if (!scouted_.insert(XXH3_64bits(words.data(), words.size() * sizeof(uint64_t))).second)
        continue;
      builders_->Post(ScoutFor(window->ops[i], engine_));
    }
  }
}

// The draft is empty, and nobody is issuing.
void DeferredQueue::DropUnwanted() {
  std::unordered_map<const BlockImpl*, long> outside_holders;
  for (const std::unique_ptr<OpWindow>& window : windows_) window->Begin(engine_);
  for (const std::unique_ptr<OpWindow>& window : windows_) {
    for (const BlockHandle& block : window->blocks) {
      if (block) --outside_holders.try_emplace(block.get(), block.use_count()).first->second;
    }
  }
  std::unordered_set<const BlockImpl*> wanted;
  for (const auto& [block, holders] : outside_holders) {
    if (holders > 0) wanted.insert(block);
  }
  for (size_t i = windows_.size(); i-- > 0;) windows_[i]->DropUnwanted(wanted);
}

std::exception_ptr DeferredQueue::TryFlushing() {
  if (is_empty() || was_forked() || !MayWaitForQueue()) return nullptr;
  Lock lock(mutex_);
  const uint64_t serial = added_;
  Cut(draft_.size());
  AwaitIssue(lock, serial);
  if (!shortage_) return nullptr;
  // A program that runs out lets go of what it was computing, which then need not be computed.
  Cut(draft_.size());
  DropUnwanted();
  shortage_ = nullptr;
  AwaitIssue(lock, serial);
  return shortage_;
}

void DeferredQueue::Flush() {
  if (const std::exception_ptr shortage = TryFlushing()) {
    was_shortage_told_ = true;
    std::rethrow_exception(shortage);
  }
}

void DeferredQueue::FlushFor(const BlockImpl& block) {
  const std::exception_ptr shortage = TryFlushing();
  if (!shortage) return;
  Lock lock(mutex_);
  issuer_->made_progress.wait(lock, [&] { return !is_issuing_; });
  for (const std::unique_ptr<OpWindow>& window : windows_) {
    if (std::ranges::count(window->blocks, &block, &BlockHandle::get) == 0) continue;
    was_shortage_told_ = true;
    std::rethrow_exception(shortage);
  }
}

void DeferredQueue::FlushAndTellOnce() { was_shortage_told_ ? FlushWhatFits() : Flush(); }

void DeferredQueue::FlushWhatFits() { TryFlushing(); }

bool DeferredQueue::MakeRoom(size_t bytes) {
  const Pool& pool = engine_.PoolFor(Place::kDevice);
  if (pool.HasRoomToPromise(bytes)) return true;
  // The windows go first, since a cut here would depend on how far they have come.
  for (Lock lock(mutex_); !windows_.empty() && !shortage_ && MayWaitForQueue();) {
    AwaitIssue(lock, windows_.front()->last_serial);
    if (pool.HasRoomToPromise(bytes)) return true;
  }
  FlushWhatFits();
  return pool.HasRoomToPromise(bytes);
}

void DeferredQueue::Close() noexcept {
  if (was_forked()) {
    static_cast<void>(issuer_.release());
    static_cast<void>(builders_.release());
    static_cast<void>(schedules_.release());
    return;
  }
  Lock lock(mutex_);
  if (std::exchange(is_closed_, true)) return;
  is_open_ = false;
  issuer_->has_windows.notify_all();
  issuer_->made_progress.wait(lock, [&] { return !is_issuing_; });
  Cut(draft_.size());
  DropUnwanted();
  shortage_ = nullptr;
  AwaitIssue(lock, added_);
  if (shortage_) engine_.pending_failure()->Set(std::exchange(shortage_, nullptr));
  windows_.clear();
  issued_ = added_.load();
  lock.unlock();
  if (issuer_->thread.joinable()) issuer_->thread.join();
  builders_->Close();
  schedules_->Close();
}

void DeferredQueue::CloseAll() noexcept {
  Lock lock(enrolled.mutex);
  const std::vector<std::weak_ptr<DeferredQueue>> queues = std::move(enrolled.queues);
  lock.unlock();
  for (const std::weak_ptr<DeferredQueue>& known : queues) {
    if (const std::shared_ptr<DeferredQueue> queue = known.lock()) queue->Close();
  }
}

}  // namespace cleat::internal
