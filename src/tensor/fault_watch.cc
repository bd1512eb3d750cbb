#include "cleat/fault_watch.h"

#include <algorithm>

#include "device/thread_state.h"
#include "tensor/leaf.h"

namespace cleat {

using internal::Access;
using internal::GradNode;
using Leaves = std::vector<std::shared_ptr<GradNode>>;

struct FaultWatch::State {
  // Takes as seen the faults that were thrown before any of these gradients was begun.
  void Forgive(const Leaves& leaves) {
    uint64_t told = internal::FaultsTold(*seen.device());
    for (const std::shared_ptr<GradNode>& leaf : leaves) {
      told = std::min(told, leaf->faults_told);
    }
    if (told <= forgiven) return;
    forgiven = told;
    const Tensor lag = Subtract(static_cast<int32_t>(told), seen);  // It wraps as the count does.
    Add(seen, Maximum(lag, 0), seen);
  }

  Tensor seen;  // The device's count of faults at the last call.
  uint64_t forgiven = 0;
};

namespace {

class BeforeEachRun final : public internal::HostEffect {
 public:
  explicit BeforeEachRun(std::function<void()> call) : call_(std::move(call)) {}
  void Replay() override { call_(); }

 private:
  std::function<void()> call_;
};

}  // namespace

FaultWatch::FaultWatch(const std::shared_ptr<Device>& device)
    : state_(std::make_shared<State>(State{Zeros(device, {}, DType::kI32)})) {}

Tensor FaultWatch::IsClear(const std::vector<Tensor>& leaves) {
  constexpr std::string_view kName = "FaultWatch";
  const Tensor& seen = state_->seen;
  internal::Engine& engine = internal::EngineOf(seen);
  const internal::View count = engine.FaultCount();

  // The count is read after the work that made the gradients, on whichever stream that was.
  internal::Step fence{.work = {std::string(kName), {}}, .is_fence = true};
  fence.work.footprint.Add(*internal::ViewOf(seen).block, Access::kWrite);
  Leaves trained;
  for (const Tensor& tensor : leaves) {
    internal::RequireSameDevice(kName, seen, tensor);
    const std::shared_ptr<GradNode>& leaf = internal::LeafOf(kName, tensor);
    internal::NoteNeed(leaf);
    if (!leaf->grad.defined()) continue;
    fence.work.footprint.Add(*internal::ViewOf(leaf->grad).block, Access::kRead);
    trained.push_back(leaf);
  }
  if (engine.IsRecording()) {
    internal::Recording::Current()->EffectOn<BeforeEachRun>(
        state_.get(), [state = state_, trained] { state->Forgive(trained); });
  } else {
    state_->Forgive(trained);
  }
  engine.Submit(std::move(fence));

  Tensor is_clear(seen.device(), {}, DType::kBool);
  internal::Map map{internal::Formula(kName, DType::kI64, {})};
  const internal::Expr now = map.formula.Input(count);
  map.Store(internal::ViewOf(is_clear), IsEqual(now, map.formula.Input(internal::ViewOf(seen))));
  map.Store(internal::ViewOf(seen), now);
  engine.Run({std::move(map)});
  return is_clear;
}

}  // namespace cleat
