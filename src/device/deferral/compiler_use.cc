#include "device/deferral/compiler_use.h"

#include <atomic>
#include <chrono>

namespace cleat::internal {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kLull(250);

thread_local bool is_in_background = false;
std::atomic<int> awaited_uses = 0;
std::atomic<Clock::time_point> end_of_lull = Clock::time_point{};

}  // namespace

CompilerUse::CompilerUse() {
  if (!is_in_background) ++awaited_uses;
}

CompilerUse::~CompilerUse() {
  if (is_in_background) return;
  end_of_lull = Clock::now() + kLull;
  --awaited_uses;
}

void CompilerUse::EnterBackground() { is_in_background = true; }

bool CompilerUse::IsInDemand() { return awaited_uses > 0 || Clock::now() < end_of_lull.load(); }

}  // namespace cleat::internal
