// NVIDIA's driver, like most, compiles about one program at a time, however many threads ask. So a
// program that is built in the background holds up those that somebody is waiting for.
#pragma once

#include <chrono>
#include <optional>

namespace cleat::internal {

// Set only on a thread that builds in the background.
inline thread_local std::optional<int> compiles_allowed;
inline thread_local std::chrono::steady_clock::duration time_compiling{};

// Not an Error, so that no backend takes it for a kernel's failure.
struct CompilePostponed {};

// A backend holds one of these while it compiles.
class CompilerUse {
 public:
  CompilerUse();  // Takes one of compiles_allowed, or throws CompilePostponed.
  CompilerUse(const CompilerUse&) = delete;
  CompilerUse& operator=(const CompilerUse&) = delete;
  ~CompilerUse();

  // Throws as the constructor would.
  static void RequireAllowed();

  // Whether an awaited program is being compiled, or just has been, so that another may follow.
  static bool IsInDemand();

 private:
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace cleat::internal
