// A stream on OpenCL: an in-order queue.
//
// An event costs almost half as much as a launch, so launches make none. When somebody has to wait,
// a marker is enqueued behind the work issued so far, and its event stands for all of that work.
#pragma once

#include <array>
#include <deque>
#include <unordered_map>
#include <utility>

#include "device/lane.h"
#include "opencl/runtime/exit.h"
#include "opencl/runtime/runtime.h"
#include "opencl/runtime/staging.h"

namespace cleat::internal::opencl {

// Where a device's kernels report a Fault.
class FaultBuffer {
 public:
  explicit FaultBuffer(std::shared_ptr<Runtime> runtime);

  ~FaultBuffer() { AbandonIfExiting(buffer_); }

  // As in cl/programs/fault.cl.
  struct Contents {
    uint32_t count = 0;
    Fault fault;
  };

  cl_mem buffer() const { return buffer_(); }

  // Reads it, and clears the fault.
  Contents Take();

  // Adds one to the count, and returns that.
  uint32_t Count();

 private:
  Contents Read() const;
  void Write(size_t offset, uint32_t value) const;

  std::shared_ptr<Runtime> runtime_;
  cl::Buffer buffer_;
  std::mutex mutex_;
};

class QueueLane final : public Lane {
 public:
  QueueLane(std::shared_ptr<PendingFailure> failure, std::shared_ptr<Runtime> runtime,
            std::shared_ptr<FaultBuffer> faults, cl::CommandQueue queue);
  ~QueueLane() override { AbandonIfExiting(queue_, clock_queue_, clock_buffer_); }

  cl_command_queue queue() const override { return queue_(); }
  uint64_t Mark() override;
  std::function<void()> MarkLaunches() override;
  void Drain() override;
  void Commence() override;
  std::unique_ptr<Memory> FaultCountMemory() const override;
  void Close() noexcept override;
  Span RunTimed(const std::function<void(Lane&)>& launch) override;
  Timestamp Now() override;

  // Where a launch that is one command enqueues it, and puts its event, which is null unless it is
  // being timed.
  struct Command {
    cl_command_queue queue;
    cl_event* event;
  };
  Command TakeCommand();

  // For launches only.
  Staging& staging() { return *staging_; }
  struct Attachment {
    virtual ~Attachment() = default;
  };
  std::unique_ptr<Attachment> tensor_maps;  // Those of programs/hopper.cc.

  // Gives the device's idle memory back to the driver. Returns whether there was any.
  bool ReleaseIdleMemory() const;

  // Says that the work in hand may report a fault, so that a wait on it looks for one.
  void ExpectFaults() { may_fault_until_ = submitted(); }

 private:
  struct Marker {
    uint64_t serial = 0;
    cl::Event event;
  };

  void Start(const std::shared_ptr<const Work>& work, const Ticket& ticket,
             const std::vector<Ticket>& after) override;
  void Follow(const Ticket& ticket) override;
  void CountFault() override;
  void OnIssued(const Work& work, uint64_t serial) noexcept override;
  bool AwaitEnd(uint64_t serial, Deadline deadline) override;

  cl::Event EnqueueMarker() const;
  Marker MarkerFor(uint64_t serial);
  bool AwaitMarker(const Marker& marker, Deadline deadline);
  void ReportFailure(cl_int status, uint64_t serial);
  void CollectFault();

  const uint64_t id_;
  const std::shared_ptr<Runtime> runtime_;
  const std::shared_ptr<FaultBuffer> faults_;
  cl::CommandQueue queue_;
  const bool keeps_time_;
  cl::CommandQueue clock_queue_;  // These two are made by the first Now().
  cl::Buffer clock_buffer_;
  std::unique_ptr<Staging> staging_;
  cl_event* profiling_event_ = nullptr;

  // For each other lane, the serial that this queue already follows. Only the submitter uses it.
  std::unordered_map<uint64_t, uint64_t> followed_;

  std::atomic<uint64_t> may_fault_until_ = 0;
  std::atomic<uint64_t> faults_checked_until_ = 0;

  std::mutex mutex_;
  std::deque<Marker> markers_;  // Not yet seen to be complete, in order.
  uint64_t last_marked_ = 0;
  uint64_t last_waited_ = 0;
  uint64_t last_named_ = 0;
  std::array<std::string, 16> recent_names_;  // By serial, modulo the size.
};

}  // namespace cleat::internal::opencl
