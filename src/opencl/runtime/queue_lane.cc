#include "opencl/runtime/queue_lane.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "base/text.h"
#include "memory/pool.h"
#include "opencl/runtime/buffers.h"

namespace cleat::internal::opencl {
namespace {

// Together these bound the work in a queue, and with it the driver's memory.
constexpr uint64_t kMaxUnmarkedWork = 512;
constexpr size_t kMaxMarkers = 16;

constexpr size_t kMaxRememberedLanes = 64;

std::atomic<uint64_t> next_lane_id = 0;

Lane::Timestamp TimeOf(const cl::Event& event, cl_profiling_info which) {
  return [=]() -> std::optional<int64_t> {
    if (StatusOf(event) > CL_COMPLETE) return std::nullopt;
    cl_ulong time = 0;
    return event.getProfilingInfo(which, &time) == CL_SUCCESS ? static_cast<int64_t>(time) : -1;
  };
}

}  // namespace

FaultBuffer::FaultBuffer(std::shared_ptr<Runtime> runtime) : runtime_(std::move(runtime)) {
  const Contents none{};
  buffer_ = runtime_->NewBuffer(sizeof none, &none);
}

FaultBuffer::Contents FaultBuffer::Read() const {
  Contents contents;
  Check(
      runtime_->service_queue().enqueueReadBuffer(buffer_, CL_TRUE, 0, sizeof contents, &contents),
      "clEnqueueReadBuffer");
  return contents;
}

void FaultBuffer::Write(size_t offset, uint32_t value) const {
  const cl::CommandQueue& queue = runtime_->service_queue();
  Check(queue.enqueueWriteBuffer(buffer_, CL_TRUE, offset, sizeof value, &value),
        "clEnqueueWriteBuffer");
  Check(queue.finish(), "clFinish");
}

FaultBuffer::Contents FaultBuffer::Take() {
  const std::lock_guard lock(mutex_);
  const Contents contents = Read();
  if (contents.fault.kind != Fault::kNone) Write(offsetof(Contents, fault), Fault::kNone);
  return contents;
}

uint32_t FaultBuffer::Count() {
  const std::lock_guard lock(mutex_);
  const uint32_t count = Read().count + 1;
  Write(offsetof(Contents, count), count);
  return count;
}

QueueLane::QueueLane(std::shared_ptr<PendingFailure> failure, std::shared_ptr<Runtime> runtime,
                     std::shared_ptr<FaultBuffer> faults, cl::CommandQueue queue)
    : Lane(std::move(failure)),
      id_(next_lane_id++),
      runtime_(std::move(runtime)),
      faults_(std::move(faults)),
      queue_(std::move(queue)),
      keeps_time_((InfoOf<CL_QUEUE_PROPERTIES>(queue_) & CL_QUEUE_PROFILING_ENABLE) != 0),
      staging_(std::make_unique<Staging>(runtime_, queue_())) {}

// Blocks remember a lane long after its stream has gone, so its pinned memory goes now.
void QueueLane::Close() noexcept {
  Lane::Close();
  if (IsExiting() || runtime_->was_forked()) static_cast<void>(staging_.release());
  staging_.reset();
  tensor_maps.reset();
}

// The times before and after it serve for any launch, but they include the gaps around it.
Lane::Span QueueLane::RunTimed(const std::function<void(Lane&)>& launch) {
  const auto now = [&] {
    return keeps_time_ ? TimeOf(EnqueueMarker(), CL_PROFILING_COMMAND_END) : Now();
  };
  Timestamp before = now();
  cl::Event own;
  profiling_event_ = &own();
  try {
    launch(*this);
  } catch (...) {
    profiling_event_ = nullptr;
    throw;
  }
  profiling_event_ = nullptr;
  if (own() == nullptr) return {std::move(before), now()};
  if (!keeps_time_) {
    Check(clock_queue_.flush(), "clFlush");
    Check(clEnqueueBarrierWithWaitList(queue_(), 1, &own(), nullptr),
          "clEnqueueBarrierWithWaitList");
  }
  return {TimeOf(own, CL_PROFILING_COMMAND_START), TimeOf(own, CL_PROFILING_COMMAND_END)};
}

// If this queue keeps no time, the command takes its turn on the one that does.
QueueLane::Command QueueLane::TakeCommand() {
  cl_event* const event = std::exchange(profiling_event_, nullptr);
  if (event == nullptr || keeps_time_) return {queue_(), event};
  const cl::Event before = EnqueueMarker();
  Check(clEnqueueBarrierWithWaitList(clock_queue_(), 1, &before(), nullptr),
        "clEnqueueBarrierWithWaitList");
  return {clock_queue_(), event};
}

// A queue that keeps time may do so for every command, and an adopted one may keep none. So the
// time is taken on a queue of its own, at a command that follows this queue and that this queue
// follows. It is a fill of one byte, since NVIDIA's driver gives no true time for such a marker.
Lane::Timestamp QueueLane::Now() {
  static constexpr cl_uchar kTick = 0;
  if (clock_queue_() == nullptr) {
    // Mesa 22's rusticl says so, and then answers with constants.
    const PhysicalDevice& device = runtime_->device();
    Require<Unsupported>(
        InfoOf<CL_DEVICE_PROFILING_TIMER_RESOLUTION>(cl::Device(device.id, true)) > 0,
        "Mark: cannot time an event, since the driver of {} has no clock", device.name);
    clock_queue_ = runtime_->NewQueue(/*profiling=*/true);
    clock_buffer_ = runtime_->NewBuffer(sizeof kTick, &kTick);
  }
  const cl::Event before = EnqueueMarker();
  cl::Event now;
  Check(clEnqueueFillBuffer(clock_queue_(), clock_buffer_(), &kTick, sizeof kTick, 0, sizeof kTick,
                            1, &before(), &now()),
        "clEnqueueFillBuffer");
  Check(clock_queue_.flush(), "clFlush");
  Check(clEnqueueBarrierWithWaitList(queue_(), 1, &now(), nullptr), "clEnqueueBarrierWithWaitList");
  // A user's Event may outlive the driver.
  const std::shared_ptr<cl::Event> kept(new cl::Event(std::move(now)), [](cl::Event* event) {
    AbandonIfExiting(*event);
    delete event;
  });
  return [kept] {
    WaitForOutcome(*kept);
    return TimeOf(*kept, CL_PROFILING_COMMAND_END)();
  };
}

void QueueLane::Start(const std::shared_ptr<const Work>& work, const Ticket& ticket,
                      const std::vector<Ticket>& after) {
  if (runtime_->was_forked()) {
    MarkIssued(*work, ticket.serial);
    runtime_->RequireNotForked();
  }
  Lane::Start(work, ticket, after);
}

void QueueLane::Follow(const Ticket& ticket) try {
  auto* other = dynamic_cast<QueueLane*>(ticket.timeline.get());
  if (other == nullptr || other->faults_ != faults_) return Lane::Follow(ticket);

  other->AwaitIssue(ticket.serial, std::nullopt);
  if (other->may_fault_until_ > other->faults_checked_until_) ExpectFaults();
  if (followed_.size() > kMaxRememberedLanes) followed_.clear();
  uint64_t& followed = followed_[other->id_];
  if (followed >= ticket.serial) return;
  const Marker marker = other->MarkerFor(ticket.serial);
  if (marker.event() != nullptr) {
    Check(clEnqueueBarrierWithWaitList(queue_(), 1, &marker.event(), nullptr),
          "clEnqueueBarrierWithWaitList");
  }
  followed = marker.serial;
} catch (const Error& error) {
  Log(LogLevel::kInfo, "the host waits for a stream, since the driver cannot: {}", error.what());
  Lane::Follow(ticket);
}

void QueueLane::OnIssued(const Work& work, uint64_t serial) noexcept try {
  if (runtime_->was_forked()) return;
  std::unique_lock lock(mutex_);
  recent_names_[serial % recent_names_.size()] = work.name;
  last_named_ = serial;
  if (work.likely_awaited || serial - last_marked_ >= kMaxUnmarkedWork) {
    markers_.push_back({serial, EnqueueMarker()});
    last_marked_ = serial;
  }
  if (markers_.size() > kMaxMarkers) {
    const Marker oldest = markers_.front();
    lock.unlock();
    AwaitMarker(oldest, std::nullopt);
  }
} catch (...) {
  failure().Set(std::current_exception());
}

cl::Event QueueLane::EnqueueMarker() const {
  runtime_->RequireNotForked();
  cl::Event event;
  const cl_int marked = queue_.enqueueMarkerWithWaitList(nullptr, &event);
  // A wait on an unflushed queue's event, from another queue, can hang.
  const cl_int flushed = queue_.flush();
  // The caller may be about to free memory that the queue still uses.
  if (marked != CL_SUCCESS || flushed != CL_SUCCESS) queue_.finish();
  Check(marked, "clEnqueueMarkerWithWaitList");
  Check(flushed, "clFlush");
  return event;
}

// `serial` has been issued. The result has no event if that work is known to have ended.
QueueLane::Marker QueueLane::MarkerFor(uint64_t serial) {
  const std::lock_guard lock(mutex_);
  if (Reached(serial)) return {serial, {}};
  for (const Marker& marker : markers_) {
    if (marker.serial >= serial) return marker;
  }
  const uint64_t covered = issued();
  markers_.push_back({covered, EnqueueMarker()});
  last_marked_ = covered;
  return markers_.back();
}

uint64_t QueueLane::Mark() {
  const uint64_t serial = submitted();
  if (WorkScope::On(*this) == nullptr && AwaitIssue(serial, std::nullopt)) MarkerFor(serial);
  return serial;
}

bool QueueLane::AwaitMarker(const Marker& marker, Deadline deadline) {
  if (marker.event() == nullptr) return true;
  runtime_->RequireNotForked();
  // OpenCL has no wait with a time limit. The shortest sleep would double a short wait.
  using std::chrono::microseconds, std::chrono::steady_clock;
  const auto drowsy = steady_clock::now() + microseconds(500);
  while (deadline && StatusOf(marker.event) > CL_COMPLETE) {
    const auto now = steady_clock::now();
    if (now >= *deadline) return false;
    now < drowsy ? std::this_thread::yield() : std::this_thread::sleep_for(microseconds(50));
  }
  cl_int status = WaitForOutcome(marker.event);

  const std::lock_guard lock(mutex_);
  if (Reached(marker.serial)) return true;  // Another thread has dealt with it.
  for (; !markers_.empty() && markers_.front().serial <= marker.serial; markers_.pop_front()) {
    if (markers_.front().serial < marker.serial) {
      status = std::min(status, StatusOf(markers_.front().event));
    }
  }
  if (status != CL_SUCCESS) ReportFailure(status, marker.serial);
  last_waited_ = marker.serial;
  MarkReached(marker.serial);
  return true;
}

// With mutex_ held.
void QueueLane::ReportFailure(cl_int status, uint64_t serial) {
  const uint64_t forgotten = last_named_ - std::min<uint64_t>(last_named_, recent_names_.size());
  std::vector<std::string> names;
  if (forgotten > last_waited_) {
    names.push_back(fmt::format("{} earlier ops", std::min(forgotten, serial) - last_waited_));
  }
  for (uint64_t i = std::max(forgotten, last_waited_) + 1; i <= serial; ++i) {
    names.push_back(recent_names_[i % recent_names_.size()]);
  }
  failure().Set(std::make_exception_ptr(DeviceFailure(
      fmt::format("Work on {} failed: {}. Submitted since the last good wait: {}",
                  runtime_->device().name, StatusName(status), fmt::join(names, ", ")))));
}

bool QueueLane::AwaitEnd(uint64_t serial, Deadline deadline) {
  if (!Reached(serial) && !AwaitMarker(MarkerFor(serial), deadline)) return false;
  const uint64_t checked = faults_checked_until_;
  if (serial > checked && may_fault_until_ > checked) {
    CollectFault();
    faults_checked_until_ = serial;
  }
  return true;
}

std::function<void()> QueueLane::MarkLaunches() {
  return [marker = EnqueueMarker(), &name = runtime_->device().name] {
    Check(WaitForOutcome(marker), "Work on " + name);
  };
}

void QueueLane::Drain() {
  MarkLaunches()();
  if (may_fault_until_ > faults_checked_until_) CollectFault();
}

void QueueLane::Commence() {
  if (const cl_int status = queue_.flush(); status != CL_SUCCESS)
    Log(LogLevel::kInfo, "work starts late, since clFlush failed: {}", StatusName(status));
}

void QueueLane::CollectFault() {
  const auto [count, fault] = faults_->Take();
  if (fault.kind == Fault::kNone) return;
  failure().faults = count;
  failure().Set(std::make_exception_ptr(ToError(fault)));
}

// Earlier work must not see it, or that would be taken for the step that went wrong.
void QueueLane::CountFault() {
  MarkLaunches()();
  failure().faults = faults_->Count();
}

std::unique_ptr<Memory> QueueLane::FaultCountMemory() const {
  return WrapMemory(runtime_, faults_->buffer());
}

bool QueueLane::ReleaseIdleMemory() const {
  const std::shared_ptr<Pool> pool = device_pool.lock();
  return pool && pool->Trim();
}

}  // namespace cleat::internal::opencl
