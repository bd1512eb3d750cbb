#include "cleat/fault_watch.h"

#include <algorithm>

#include "cleat/sequence.h"
#include "device/thread_state.h"
#include "tensor/leaf.h"

namespace cleat {

using internal::Access;
using internal::GradNode;

struct FaultWatch::State {
  // Takes as seen the faults that were thrown before any new gradient was begun.
  void Forgive() {
    uint64_t told = internal::FaultsTold(*seen.device());
    for (const std::shared_ptr<GradNode>& leaf : leaves) {
      if (!leaf->grad.defined() || leaf->grad_serial < checked_at) continue;
      told = std::min(told, leaf->faults_told);
    }
    checked_at = internal::NextSerial();
    if (told <= forgiven) return;
    forgiven = told;
    const Tensor lag = Subtract(static_cast<int32_t>(told), seen);  // It wraps as the count does.
    Add(seen, Maximum(lag, 0), seen);
  }

  std::vector<std::shared_ptr<GradNode>> leaves;
  Tensor seen;  // The device's count of faults at the last check.
  Tensor is_clear;
  uint64_t forgiven = 0;
  uint64_t checked_at = 0;
};

namespace {

constexpr std::string_view kName = "FaultWatch";

class BeforeEachRun final : public internal::HostEffect {
 public:
  explicit BeforeEachRun(std::function<void()> call) : call_(std::move(call)) {}
  void Replay() override { call_(); }

 private:
  std::function<void()> call_;
};

}  // namespace

FaultWatch::FaultWatch(const std::vector<Tensor>& leaves) : state_(std::make_shared<State>()) {
  internal::Require(!leaves.empty() && !Sequence::IsRecording(),
                    "{}: needs at least one leaf, and to be made before recording", kName);
  for (const Tensor& leaf : leaves) {
    internal::RequireSameDevice(kName, leaves[0], leaf);
    state_->leaves.push_back(internal::LeafOf(kName, leaf));
  }
  const int64_t count = std::ssize(leaves);
  const Tensor both = Zeros(leaves[0].device(), {2 * count}, DType::kI32);
  state_->seen = Slice(both, 0, 0, count);
  state_->is_clear =
      Fill(Tensor::OverBlock(both.device(), both.block(), {count}, DType::kBool, 4 * count), 1);
}

const Tensor& FaultWatch::is_clear() const { return state_->is_clear; }

void FaultWatch::Check() {
  const internal::View& seen = internal::ViewOf(state_->seen);
  internal::Engine& engine = internal::EngineOf(state_->seen);

  // The count is read after the work that made the gradients, on whichever stream that was.
  internal::Step fence{.work = {std::string(kName), {}}, .is_fence = true};
  fence.work.footprint.Add(*seen.block, Access::kWrite);
  for (const std::shared_ptr<GradNode>& leaf : state_->leaves) {
    internal::NoteNeed(leaf);
    if (!leaf->grad.defined()) continue;
    fence.work.footprint.Add(*internal::ViewOf(leaf->grad).block, Access::kRead);
  }
  if (engine.IsRecording()) {
    internal::Recording::Current()->EffectOn<BeforeEachRun>(state_.get(),
                                                            [state = state_] { state->Forgive(); });
  } else {
    state_->Forgive();
  }
  engine.Submit(std::move(fence));

  internal::Map map{internal::Formula(kName, DType::kI64, seen.shape)};
  const internal::Expr now = map.formula.Input(engine.FaultCount());
  map.Store(internal::ViewOf(state_->is_clear), IsEqual(now, map.formula.Input(seen)));
  map.Store(seen, now);
  engine.Run({std::move(map)});
}

}  // namespace cleat
