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
  if (!failure_) return;
  faults_told_ += faults - static_cast<uint32_t>(faults_told_);
  std::rethrow_exception(std::exchange(failure_, nullptr));
}

bool PendingFailure::Inherit(PendingFailure& other) {
  if (&other == this || !other.is_set_) return false;
  const std::scoped_lock lock(mutex_, other.mutex_);
  if (!other.failure_ || failure_ || other.failure_ == last_inherited_) return false;
  failure_ = last_inherited_ = other.failure_;
  return is_set_ = true;
}

void Lane::Report(const Fault& fault) {
  CountFault();
  failure_->Set(std::make_exception_ptr(ToError(fault)));
}

void Lane::ReportFailedOp(std::exception_ptr failure) noexcept {
  failure_->Set(std::move(failure));
  try {
    CountFault();
  } catch (const Error& error) {
    Log(LogLevel::kInfo, "a failed op is not counted: {}", error.what());
  }
}

std::unique_ptr<Memory> Lane::FaultCountMemory() const {
  return CallersMemory(&failure_->faults, sizeof failure_->faults);
}

uint64_t Lane::Submit(const std::shared_ptr<const Work>& work) {
  // Work submitted from inside this lane's work becomes part of it.
  if (const WorkScope* scope = WorkScope::On(*this)) {
    RunLaunches(*work, scope->ticket(), Track(work->footprint, scope->ticket()));
    return scope->ticket().serial;
  }

  // The other device's lane could be waiting for the work in hand, with its lock held.
  Require(WorkScope::Innermost() == nullptr,
          "{}: inside an Exec, only the same device can be given work", work->name);

  const std::lock_guard lock(submit_mutex_);
  const Ticket ticket{shared_from_this(), submitted_ + 1};
  const std::vector<Ticket> after = Track(work->footprint, ticket);
  submitted_ = ticket.serial;
  Start(work, ticket, after);
  return ticket.serial;
}

void Lane::Start(const std::shared_ptr<const Work>& work, const Ticket& ticket,
                 const std::vector<Ticket>& after) {
  try {
    RunLaunches(*work, ticket, after);
  } catch (...) {
    MarkIssued(*work, ticket.serial);
    throw;
  }
  MarkIssued(*work, ticket.serial);
}

void Lane::RunLaunches(const Work& work, const Ticket& ticket, const std::vector<Ticket>& after) {
  for (const Ticket& earlier : after) Follow(earlier);
  const WorkScope scope(work.name, work.footprint, ticket, /*checked=*/false);
  for (const Launch& launch : work.cached_launches ? *work.cached_launches : work.launches) {
    launch.run(*this);
  }
}

// A failure waits for somebody to read a result; meanwhile work goes on, as it does in a queue.
void Lane::Follow(const Ticket& ticket) {
  ticket.timeline->WaitQuietly(ticket.serial);
  if (failure_->Inherit(*static_cast<Lane&>(*ticket.timeline).failure_)) CountFault();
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
  const std::chrono::nanoseconds time = std::chrono::steady_clock::now().time_since_epoch();
  return [time] { return time.count(); };
}

Lane::Span Lane::RunTimed(const std::function<void(Lane&)>& launch) {
  Timestamp start = Now();
  launch(*this);
  return {std::move(start), Now()};
}

bool Lane::AwaitIssue(uint64_t serial, Deadline deadline) {
  const auto is_issued = [&] { return issued_ >= serial; };
  if (is_issued()) return true;
  RequireIssuer();
  std::unique_lock lock(issued_mutex_);
  if (deadline) return issued_changed_.wait_until(lock, *deadline, is_issued);
  issued_changed_.wait(lock, is_issued);
  return true;
}

bool Lane::Await(uint64_t serial, Deadline deadline) {
  if (const WorkScope* scope = WorkScope::On(*this); scope && serial >= scope->ticket().serial) {
    Drain();  // The work in hand cannot wait for its own end.
    return true;
  }
  return AwaitIssue(serial, deadline) && AwaitEnd(serial, deadline);
}

bool Lane::AwaitInterruptibly(uint64_t serial, Deadline deadline) {
  const auto check = interrupt_check.load();
  while (check != nullptr && !Reached(serial) && WorkScope::Innermost() == nullptr) {
    const auto pause = std::chrono::steady_clock::now() + std::chrono::milliseconds(50);
    if ((deadline && *deadline <= pause) || Await(serial, pause)) break;
    check();
  }
  return Await(serial, deadline);
}

void Lane::OfferInterrupts(uint64_t serial) {
  if (interrupt_check == nullptr || WorkScope::Innermost() != nullptr) return;
  try {
    AwaitInterruptibly(serial, std::nullopt);
  } catch (const Error&) {
    failure_->Set(std::current_exception());
  }
}

bool Lane::WaitUntil(uint64_t serial, Deadline deadline) {
  if (!AwaitInterruptibly(serial, deadline)) return false;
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
