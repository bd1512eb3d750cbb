#include "device/deferral/policy.h"

#include <algorithm>
#include <utility>

#include "device/deferral/queue.h"
#include "device/recorder.h"
#include "device/spec.h"
#include "memory/pool.h"

namespace cleat::internal {
namespace {

// On the CPU, deferring a smaller op costs more than fusing it saves.
constexpr int64_t kFewestElementsOnHost = 1 << 15;

}  // namespace

DeferralPolicy::DeferralPolicy(Engine& engine, const DeviceSetup& setup)
    : engine_(engine),
      is_on_(setup.spec.deferral() == DeviceSpec::AUTO ? setup.gains_by_deferral
                                                       : setup.spec.deferral() == DeviceSpec::ON),
      applies_while_profiling_(setup.spec.deferral() == DeviceSpec::ON) {}

bool DeferralPolicy::AppliesNow() const {
  if (!is_on_ || (engine_.is_profiling() && !applies_while_profiling_)) return false;
  const EnteredScopes& scopes = ThreadContext::Current().scopes;
  return scopes.recorder == nullptr && scopes.work == nullptr &&
         (scopes.stream == nullptr || engine_.CurrentLane().number == 0) &&
         engine_.queue().is_open();
}

bool DeferralPolicy::TryDeferring(Op& op) const {
  if (!AppliesNow()) return false;
  bool is_unseen = true;
  int64_t elements = 0;
  VisitViews(std::as_const(op), [&](const View& view, Access access) {
    is_unseen &= engine_.Owns(*view.block) && !view.block->was_addressed;
    if (access == Access::kRead) RequireComputed(*view.block);
    if (engine_.is_host()) elements = std::max(elements, view.count());
  });
  DeferredQueue& queue = engine_.queue();
  if (!is_unseen || (engine_.is_host() && elements < kFewestElementsOnHost && queue.is_empty()))
    return false;
  return !engine_.MayRefuse(op) && queue.MakeRoom(0) && queue.TryAdd(op);
}

bool DeferralPolicy::LetsMemoryWait(size_t size, Place place) const {
  return place == Place::kDevice && AppliesNow() &&
         size <= engine_.PoolFor(place).settings().largest_block && engine_.queue().MakeRoom(size);
}

}  // namespace cleat::internal
