#include "device/plan.h"

#include "device/engine.h"

namespace cleat::internal {

void Plan::Add(Op op) { engine_.Prepare(std::move(op), *this); }

bool Plan::Attempt(const std::function<bool()>& add) {
  const size_t launches = work_.launches.size();
  const size_t writes = work_.footprint.writes.size();
  if (add()) return true;
  work_.launches.resize(launches);
  work_.footprint.writes.resize(writes);
  return false;
}

View Plan::Scratch(DType dtype, const Shape& shape, Place place) {
  const BlockHandle block = engine_.NewBlock(shape.count() * SizeOf(dtype), place);
  Writes(*block);
  return View::Packed(block.get(), dtype, shape);
}

void Plan::AddCopyVia(const Copy& op, DType dtype, Place place) {
  const View between = Scratch(dtype, op.domain(), place);
  Add({Copy{op.name, between, op.source, op.gather}});
  Add({Copy{op.name, op.destination, between, std::nullopt, op.scatter}});
}

}  // namespace cleat::internal
