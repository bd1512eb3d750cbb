#include "device/deferral/window.h"

#include <algorithm>
#include <chrono>

#include "device/deferral/schedule.h"
#include "device/engine.h"

namespace cleat::internal {
namespace {

// An op that takes this long to prepare has most likely had to build or load a program.
constexpr std::chrono::milliseconds kSlowPreparation(3);

}  // namespace

std::vector<uint32_t> UseTable::CountsBySlot(size_t slots) const {
  std::vector<uint32_t> counts(slots);
  for (const Use& use : uses) ++counts[use.slot];
  return counts;
}

void UseTable::Retarget(size_t index, Op& op, std::span<const BlockHandle> blocks) const {
  const Use* use = (*this)[index].data();
  VisitViews(op, ViewVisitor([&](View& view, Access) { view.block = blocks[use++->slot].get(); }));
}

std::shared_ptr<const Work> PrepareDeferred(Op op, const std::string& name, Engine& engine,
                                            bool is_counted) {
  auto work = std::make_shared<Work>(Work{name, FootprintOf(op)});
  work->footprint.is_counted = is_counted;
  work->footprint.ForEach([&](BlockImpl& block, Access) { engine.GiveMemory(block); });
  engine.Compile({{name, {}}, std::move(op)}, *work);
  return work;
}

void SubmitDeferred(const std::shared_ptr<const Work>& work, Lane& lane) noexcept {
  try {
    lane.Submit(work);
  } catch (...) {
    lane.ReportFailedOp(std::current_exception());
  }
}

const UseTable& OpWindow::piece_uses() const { return schedule ? schedule->uses() : uses; }

void OpWindow::Begin(Engine& engine) {
  if (std::exchange(has_begun_, true)) return;
  is_finished_.resize(piece_uses().size());
  uses_left_ = piece_uses().CountsBySlot(blocks.size());
  for (size_t slot = 0; slot < blocks.size(); ++slot) {
    if (uses_left_[slot] == 0) {
      blocks[slot].reset();
    } else if (!blocks[slot]) {
      blocks[slot] = engine.NewDeferredBlock(schedule->SizeOf(slot), Place::kDevice);
    }
  }
}

void OpWindow::Finish(size_t piece) {
  is_finished_[piece] = true;
  for (const UseTable::Use& use : piece_uses()[piece]) {
    if (--uses_left_[use.slot] == 0) blocks[use.slot].reset();
  }
}

void OpWindow::Issue(Engine& engine, Lane& lane, const std::function<void()>& after_slow_op) {
  Begin(engine);
  for (; next_ < is_finished_.size(); ++next_) {
    if (is_finished_[next_]) continue;
    try {
      if (schedule) {
        schedule->Issue(next_, *this, lane);
      } else {
        const auto start = std::chrono::steady_clock::now();
        const std::shared_ptr<const Work> work =
            PrepareDeferred(ops[next_], names[next_], engine, is_counted);
        if (std::chrono::steady_clock::now() - start > kSlowPreparation && after_slow_op)
          after_slow_op();
        SubmitDeferred(work, lane);
      }
    } catch (const OutOfMemory&) {
      throw;
    } catch (...) {
      lane.ReportFailedOp(std::current_exception());
    }
    Finish(next_);
  }
}

void OpWindow::DropUnwanted(std::unordered_set<const BlockImpl*>& wanted) {
  for (size_t piece = is_finished_.size(); piece-- > next_;) {
    if (is_finished_[piece]) continue;
    const std::span own = piece_uses()[piece];
    const bool is_wanted = std::ranges::any_of(own, [&](const UseTable::Use& use) {
      return use.access == Access::kWrite && wanted.contains(blocks[use.slot].get());
    });
    if (!is_wanted) {
      Finish(piece);
      continue;
    }
    for (const UseTable::Use& use : own) {
      if (use.access == Access::kRead) wanted.insert(blocks[use.slot].get());
    }
  }
}

}  // namespace cleat::internal
