#include "device/deferral/schedule.h"

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <bit>
#include <unordered_map>

#include "device/fusion/fuser.h"
#include "ir/structure.h"
#include "memory/pool.h"

namespace cleat::internal {
namespace {

Op WithNumbers(Op op, const std::vector<Scalar>& numbers) {
  VisitNumbers(op, [&](Scalar& number) { number = numbers[number.integer]; });
  return op;
}

bool HaveSameBits(const Scalar& a, const Scalar& b) {
  return std::bit_cast<uint64_t>(a.real) == std::bit_cast<uint64_t>(b.real) &&
         a.integer == b.integer;
}

}  // namespace

Schedule::Schedule(const OpWindow& window, Engine& engine)
    : engine_(engine),
      names_(window.names),
      is_temporary_(window.is_temporary),
      first_numbers_(window.numbers) {
  for (const BlockHandle& block : window.blocks) {
    stand_ins_.push_back(BlockImpl::NewStandIn(block->size(), engine.PoolFor(Place::kDevice)));
  }
  unfused_.reserve(window.ops.size());
  int64_t place = 0;
  for (size_t i = 0; i < window.ops.size(); ++i) {
    Op& op = *unfused_.emplace_back(Step{{names_[i], {}}, window.ops[i]}).op;
    window.uses.Retarget(i, op, stand_ins_);
    Rename(op, names_[i]);
    VisitNumbers(op, [&](Scalar& number) { number = place++; });
  }
}

size_t Schedule::Fuse() {
  std::unordered_map<const BlockImpl*, uint32_t> slots;
  for (uint32_t slot = 0; slot < stand_ins_.size(); ++slot) slots[stand_ins_[slot].get()] = slot;
  std::vector<Step> fused =
      FuseSteps(std::exchange(unfused_, {}), engine_,
                [&](const BlockImpl* block) -> bool { return is_temporary_[slots.at(block)]; });
  stages_.reserve(fused.size());
  for (Step& step : fused) {
    Stage& stage = stages_.emplace_back(Stage{*std::move(step.op), std::move(step.work.name)});
    VisitNumbers(stage.op, [&](const Scalar& place) {
      stage.places.push_back(static_cast<uint32_t>(place.integer));
    });
    VisitViews(std::as_const(stage.op), [&](const View& view, Access access) {
      uses_.uses.push_back({slots.at(view.block), access});
    });
    uses_.ends.push_back(static_cast<uint32_t>(uses_.uses.size()));
  }
  return engine_.is_host() ? 0 : stages_.size();
}

void Schedule::Prepare(Stage& stage, const std::vector<Scalar>& numbers) {
  stage.work.reset();
  stage.scratch.clear();
  auto work = std::make_shared<Work>(Work{stage.name, FootprintOf(stage.op)});
  work->footprint.is_counted = true;
  Plan(engine_, *work, stage.scratch).Add(WithNumbers(stage.op, numbers));
  stage.prepared_with.clear();
  for (const uint32_t place : stage.places) stage.prepared_with.push_back(numbers[place]);
  stage.work = std::move(work);
}

size_t Schedule::MostTemporaryBytes() const {
  std::vector<bool> is_unmade = is_temporary_;
  std::vector<uint32_t> uses_left = uses_.CountsBySlot(stand_ins_.size());
  size_t alive = 0;
  size_t most = 0;
  for (size_t stage = 0; stage < uses_.size(); ++stage) {
    for (const auto& [slot, access] : uses_[stage]) {
      if (is_unmade[slot]) alive += SizeOf(slot);
      is_unmade[slot] = false;
    }
    most = std::max(most, alive);
    for (const auto& [slot, access] : uses_[stage]) {
      if (--uses_left[slot] == 0 && is_temporary_[slot]) alive -= SizeOf(slot);
    }
  }
  return most;
}

void Schedule::Issue(size_t index, const OpWindow& window, Lane& lane) {
  Stage& stage = stages_[index];
  if (engine_.is_host() || engine_.is_profiling()) {
    Op op = WithNumbers(stage.op, window.numbers);
    uses_.Retarget(index, op, window.blocks);
    return SubmitDeferred(PrepareDeferred(std::move(op), stage.name, engine_, window.is_counted),
                          lane);
  }
  const std::lock_guard lock(mutex_);
  const auto number_at = [&](uint32_t place) { return window.numbers[place]; };
  if (!stage.work ||
      !std::ranges::equal(stage.places, stage.prepared_with, HaveSameBits, number_at)) {
    Prepare(stage, window.numbers);
  }
  for (const UseTable::Use& use : uses_[index]) {
    stand_ins_[use.slot]->StandFor(&window.blocks[use.slot]->memory());
  }
  absl::InlinedVector<BlockHandle, 4> scratch;
  for (const BlockHandle& stand_in : stage.scratch) {
    scratch.push_back(engine_.PoolFor(stand_in->place()).NewBlock(stand_in->size()));
    stand_in->StandFor(&scratch.back()->memory());
  }
  SubmitDeferred(stage.work, lane);
}

std::function<void()> ScoutFor(Op op, Engine& engine) {
  std::unordered_map<const BlockImpl*, BlockHandle> stand_ins;
  VisitViews(op, ViewVisitor([&](View& view, Access) {
               if (view.block->is_stand_in()) return;
               BlockHandle& stand_in = stand_ins[view.block];
               if (!stand_in)
                 stand_in =
                     BlockImpl::NewStandIn(view.block->size(), engine.PoolFor(Place::kDevice));
               view.block = stand_in.get();
             }));
  return [name = std::string(NameOf(op)), op, stand_ins = std::move(stand_ins), &engine]() mutable {
    Rename(op, name);
    Work work;
    std::vector<BlockHandle> scratch;
    try {
      Plan(engine, work, scratch).Add(std::move(op));
    } catch (const Error& error) {
      Log(LogLevel::kInfo, "{} is not built ahead: {}", name, error.what());
    }
  };
}

}  // namespace cleat::internal
