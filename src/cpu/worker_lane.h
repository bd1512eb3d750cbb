#pragma once

#include <deque>
#include <thread>

#include "base/fork.h"
#include "device/lane.h"

namespace cleat::internal::cpu {

// A stream on the CPU: one thread that runs the work in order.
class WorkerLane final : public Lane {
 public:
  explicit WorkerLane(std::shared_ptr<PendingFailure> failure);

  void AwaitRelease() override;
  void Close() noexcept override;

 private:
  struct Task {
    std::shared_ptr<const Work> work;
    Ticket ticket;
    std::vector<Ticket> after;
  };

  void Start(const std::shared_ptr<const Work>& work, const Ticket& ticket,
             const std::vector<Ticket>& after) override;
  void RequireIssuer() const override;
  void Serve();

  const ForkWatch fork_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> tasks_;
  bool busy_ = false;
  bool closing_ = false;
  std::thread worker_;
  const std::thread::id worker_id_;
};

}  // namespace cleat::internal::cpu
