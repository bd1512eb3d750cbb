// NVIDIA's driver, like most, compiles about one program at a time, however many threads ask. So a
// program that is built in the background holds up those that somebody is waiting for.
#pragma once

namespace cleat::internal {

// A backend holds one of these while it compiles.
class CompilerUse {
 public:
  CompilerUse();
  CompilerUse(const CompilerUse&) = delete;
  CompilerUse& operator=(const CompilerUse&) = delete;
  ~CompilerUse();

  // From now on, the calling thread's uses do not count as awaited.
  static void EnterBackground();

  // Whether an awaited program is being compiled, or just has been, so that another may follow.
  static bool IsInDemand();
};

}  // namespace cleat::internal
