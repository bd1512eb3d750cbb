#include "device/deferral/compiler_use.h"

#include <atomic>
#include <chrono>

namespace cleat::internal {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kLull(250);

std::atomic<int> awaited_uses = 0;
std::atomic<Clock::time_point> end_of_lull = Clock::time_point{};

}  // namespace

void CompilerUse::RequireAllowed() {
  if (compiles_allowed == 0) throw CompilePostponed();
}

CompilerUse::CompilerUse() {
  RequireAllowed();
  if (compiles_allowed) {
    --*compiles_allowed;
  } else {
    ++awaited_uses;
  }
}

CompilerUse::~CompilerUse() {
  time_compiling += Clock::now() - start_;
  if (compiles_allowed) return;
  end_of_lull = Clock::now() + kLull;
  --awaited_uses;
}

bool CompilerUse::IsInDemand() { return awaited_uses > 0 || Clock::now() < end_of_lull.load(); }

}  // namespace cleat::internal
