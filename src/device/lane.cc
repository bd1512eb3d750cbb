#include "device/lane.h"

#include <utility>

namespace cleat::internal {

void PendingFailure::Set(std::exception_ptr failure) {
  const std::lock_guard lock(mutex_);
  if (!failure_) failure_ = std::move(failure);
  is_set_ = true;
}

void PendingFailure::ThrowIfSet() {
  if (!is_set_) return;
  const std::lock_guard lock(mutex_);
  is_set_ = false;
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

uint64_t Lane::Submit(const std::shared_ptr<const Work>& work) {
  // Work submitted from inside this lane's work becomes part of it.
  if (const WorkScope* scope = WorkScope::On(*this)) {
    RunLaunches(*work, scope->moment(), Track(work->footprint, scope->moment()));
    return scope->moment().serial;
  }

  // From inside another lane's work, the blocks that it lists are not tracked, so the two lanes
  // are ordered by waiting on both sides.
  const WorkScope* outer = WorkScope::Innermost();
  if (outer != nullptr) outer->moment().timeline->Drain();

  std::unique_lock lock(submit_mutex_);
  const Moment moment{shared_from_this(), submitted_ + 1};
  std::vector<Moment> after = Track(work->footprint, moment);
  submitted_ = moment.serial;
  Start(work, moment, std::move(after));
  lock.unlock();

  if (outer != nullptr) Wait(moment.serial);
  return moment.serial;
}

void Lane::Start(const std::shared_ptr<const Work>& work, const Moment& moment,
                 std::vector<Moment> after) {
  try {
    RunLaunches(*work, moment, after);
  } catch (...) {
    MarkIssued(*work, moment.serial);
    throw;
  }
  MarkIssued(*work, moment.serial);
}

void Lane::RunLaunches(const Work& work, const Moment& moment, const std::vector<Moment>& after) {
  // This work has replaced those moments in its blocks' history, so it follows them all even if one
  // reports a failure.
  std::exception_ptr error;
  for (const Moment& earlier : after) {
    try {
      Follow(earlier);
    } catch (...) {
      if (!error) error = std::current_exception();
    }
  }
  if (error) std::rethrow_exception(error);

  const WorkScope scope(work.name, work.footprint, moment, /*checked=*/false);
  for (const Launch& launch : work.launches) launch.run(*this);
}

void Lane::MarkIssued(const Work& work, uint64_t serial) {
  OnIssued(work, serial);
  {
    const std::lock_guard lock(issued_mutex_);
    issued_ = serial;
  }
  issued_changed_.notify_all();
}

Lane::Timestamp Lane::Now() {
  const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
  return [now] { return now.count(); };
}

bool Lane::AwaitIssue(uint64_t serial, Deadline deadline) {
  const auto is_issued = [&] { return issued_ >= serial; };
  if (is_issued()) return true;
  std::unique_lock lock(issued_mutex_);
  if (deadline) return issued_changed_.wait_until(lock, *deadline, is_issued);
  issued_changed_.wait(lock, is_issued);
  return true;
}

bool Lane::Await(uint64_t serial, Deadline deadline) {
  if (const WorkScope* scope = WorkScope::On(*this); scope && serial >= scope->moment().serial) {
    Drain();  // The work in hand cannot wait for its own end.
    return true;
  }
  return AwaitIssue(serial, deadline) && AwaitEnd(serial, deadline);
}

bool Lane::WaitUntil(uint64_t serial, Deadline deadline) {
  if (!Await(serial, deadline)) return false;
  failure_->ThrowIfSet();
  return true;
}

void Lane::WaitQuietly(uint64_t serial) noexcept {
  try {
    Await(serial, std::nullopt);
  } catch (...) {
    failure_->Set(std::current_exception());
  }
}

}  // namespace cleat::internal
