// This process's place among the ranks, and the one thread through which it talks to them.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>

#include "base/fork.h"
#include "dist/transport.h"
#include "memory/block_impl.h"

namespace cleat::internal::dist {

class Network {
 public:
  using Errand = std::function<void(Transport&)>;

  // Made at the first call, and never destroyed.
  static Network& Get();

  const Placement& placement() const { return placement_; }

  // Errands run in the order of these calls. There must be other ranks.
  std::future<void> Start(Errand errand);
  void Await(std::future<void> end);

  // The work that starts an errand lists this block as written. So every rank starts them in the
  // order in which they were submitted, whatever the streams and devices.
  BlockImpl& turn() const { return *turn_; }

  // For errands, around the calls of one collective. Begin agrees on `intent` with the others. If
  // an earlier collective never ended it throws, since they are still in that one.
  void Begin(
      const std::string& intent, const std::function<void()>& prepare = [] {});
  void End() { unfinished_.clear(); }

  // Runs it after the errands of all work so far, and waits.
  void RunInTurn(Errand errand);
  void Meet(const std::string& intent);  // That, for a collective with no data.

  // Waits for the other ranks to come to their end too. Exiting with 0 does that by itself.
  void Leave();

 private:
  Network();

  void Serve();
  void OnExit(int status) noexcept;

  std::unique_ptr<Transport> transport_;
  Placement placement_;
  const BlockHandle turn_ = BorrowBlock(this, 1);
  const ForkWatch fork_;
  std::string unfinished_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::packaged_task<void(Transport&)>> errands_;
};

}  // namespace cleat::internal::dist
