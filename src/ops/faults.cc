#include "cleat/ops/faults.h"

#include "ops/call.h"

namespace cleat::ops {

void CheckFaults(const Target& target, std::span<const View> after, const View& seen,
                 const View& is_clear) {
  Call call(target, "CheckFaults");
  const ir::View count = call.Out("seen", seen, seen.shape());
  const ir::View verdict = call.Out("is_clear", is_clear, seen.shape());
  Require(count.dtype == DType::kI32, "{}: `seen` must be i32, got {}", call.name(), count);

  // Nothing tracks writes to the count, so this orders its reader, on whichever stream they were.
  ir::Step fence{.work = {std::string(call.name()), {}}, .is_fence = true};
  const auto [begin, end] = count.ByteRange();
  fence.work.footprint.Add(*count.block, ir::Access::kWrite, begin, end);
  for (const View& view : after) {
    fence.work.footprint.Add(*Given(call.name(), "after", view).block, ir::Access::kRead);
  }
  call.engine().Submit(std::move(fence));

  ir::Map map = call.NewMap(DType::kI64, count.shape);
  const Expr now = map.formula.Input(call.engine().FaultCount());
  map.Store(verdict, IsEqual(now, map.formula.Input(count)));
  map.Store(count, now);
  call.Run({std::move(map)});
}

uint64_t FaultsThrown(const Device& device) {
  return ir::Engine::Of(device).pending_failure()->faults_told();
}

}  // namespace cleat::ops
