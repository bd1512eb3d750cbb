#include "cpu/worker_lane.h"

#include <utility>

namespace cleat::internal::cpu {
namespace {

// Queued work holds its blocks, so a submitter that runs far ahead has to wait.
constexpr size_t kMaxQueuedTasks = 256;

// cleat's own errors name their op already.
std::exception_ptr NameFailure(std::string_view work) {
  try {
    throw;
  } catch (const Error&) {
    return std::current_exception();
  } catch (const std::exception& error) {
    return std::make_exception_ptr(
        DeviceFailure(fmt::format("{} failed on its stream: {}", work, error.what())));
  } catch (...) {
    return std::make_exception_ptr(DeviceFailure(fmt::format("{} failed on its stream", work)));
  }
}

}  // namespace

WorkerLane::WorkerLane(std::shared_ptr<PendingFailure> failure)
    : Lane(std::move(failure)), worker_([this] { Serve(); }), worker_id_(worker_.get_id()) {}

void WorkerLane::Start(const std::shared_ptr<const Work>& work, const Ticket& ticket,
                       const std::vector<Ticket>& after) {
  RequireIssuer();
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return tasks_.size() < kMaxQueuedTasks; });
  tasks_.push_back({work, ticket, after});
  changed_.notify_all();
}

void WorkerLane::RequireIssuer() const {
  Require<Unsupported>(!fork_.was_forked(),
                       "A stream and its pending work stay behind when the process is forked; call "
                       "Sync before the fork, and make new streams in the child");
}

void WorkerLane::Serve() {
  while (true) {
    std::unique_lock lock(mutex_);
    busy_ = false;
    changed_.notify_all();
    changed_.wait(lock, [&] { return closing_ || !tasks_.empty(); });
    if (tasks_.empty()) return;
    const Task task = std::move(tasks_.front());
    tasks_.pop_front();
    busy_ = true;
    changed_.notify_all();
    lock.unlock();

    // The failure is stored before the work counts as ended, so that no waiter misses it.
    try {
      RunLaunches(*task.work, task.ticket, task.after);
    } catch (...) {
      failure().Set(NameFailure(task.work->name));
    }
    MarkIssued(*task.work, task.ticket.serial);
  }
}

void WorkerLane::AwaitRelease() {
  if (fork_.was_forked()) return;
  if (std::this_thread::get_id() == worker_id_) return;  // In a block's release callback.
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return tasks_.empty() && !busy_; });
}

void WorkerLane::Close() noexcept {
  // The worker is not in this process, so it cannot be joined, nor what it waits on be destroyed.
  if (fork_.was_forked())
    return static_cast<void>(new (std::nothrow) std::shared_ptr(shared_from_this()));
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  worker_.join();
}

}  // namespace cleat::internal::cpu
