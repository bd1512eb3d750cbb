#include "cleat/fault_watch.h"

#include <algorithm>

#include "cleat/sequence.h"
#include "tensor/leaf.h"

namespace cleat {

using internal::GradNode;

struct FaultWatch::State {
  // Takes as seen the faults that were thrown before any new gradient was begun.
  void Forgive() {
    uint64_t thrown = ops::FaultsThrown(*seen.device());
    for (const std::shared_ptr<GradNode>& leaf : leaves) {
      if (!leaf->grad.defined() || leaf->grad_serial < checked_at) continue;
      thrown = std::min(thrown, leaf->faults_thrown);
    }
    checked_at = internal::NextSerial();
    if (thrown <= forgiven) return;
    forgiven = thrown;
    const Tensor lag = Subtract(static_cast<int32_t>(thrown), seen);  // It wraps as the count does.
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

class BeforeEachRun final : public HostEffect {
 public:
  explicit BeforeEachRun(std::function<void()> call) : call_(std::move(call)) {}
  void BeforeRun() override { call_(); }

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
  std::vector<ops::View> gradients;
  gradients.reserve(state_->leaves.size());
  for (const std::shared_ptr<GradNode>& leaf : state_->leaves) {
    internal::NoteNeed(leaf);
    if (leaf->grad.defined()) gradients.push_back(leaf->grad.view());
  }
  Device& device = *state_->seen.device();
  if (Recording* recording = Recording::On(device)) {
    recording->EffectOn<BeforeEachRun>(state_.get(), [state = state_] { state->Forgive(); });
  } else {
    state_->Forgive();
  }
  ops::CheckFaults({device, kName}, gradients, state_->seen.view(), state_->is_clear.view());
}

}  // namespace cleat
