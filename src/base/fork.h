// A forked child has none of its parent's other threads, which may have held any lock.
#pragma once

#include <mutex>

#include "base/os.h"

namespace cleat::internal {

// Tells the process that made it from a child that was forked later.
class ForkWatch {
 public:
  ForkWatch() : forks_(os::ForkCount()) {}

  bool was_forked() const { return forks_ != os::ForkCount(); }

 private:
  int forks_;
};

// For a mutex that a child goes on using. It gives true, so that a constant can be set by it.
template <std::mutex& mutex>
bool HoldAcrossForks() {
  os::AroundFork([] { mutex.lock(); }, [] { mutex.unlock(); });
  return true;
}

// A driver's threads are gone too, so the child's first command would hang.
[[noreturn]] void RefuseOpenclAfterFork();

}  // namespace cleat::internal
