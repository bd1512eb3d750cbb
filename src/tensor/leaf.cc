#include "tensor/leaf.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <utility>

#include "tensor/ties.h"

namespace cleat {
namespace internal {
namespace {

// Leaves and recordings share one handle of a gradient. Users get others.
bool IsHeldByUser(const Tensor& gradient) { return TensorImpl::Of(gradient).block.use_count() > 1; }

// Whether what Backward adds next starts the gradient anew, as it does after zeroing it in place.
bool StartsAnew(const GradNode& leaf) {
  return !HasGradient(leaf) || VersionOf(leaf.grad) != leaf.grad_version;
}

class GradientEffect final : public HostEffect {
 public:
  explicit GradientEffect(std::shared_ptr<GradNode> leaf)
      : leaf_(std::move(leaf)), before_(leaf_->grad) {
    Save();
  }

  void NoteNeed() { is_needed_ |= !is_changed_; }

  void NoteAdding(const Recording& so_far) {
    if (!std::exchange(adds_, true)) {
      starts_anew_ = !before_.defined() || so_far.Writes(before_.view().bytes());
    }
    is_changed_ = true;
  }

  void NoteReplacing(const Recording& so_far) {
    if (std::exchange(is_changed_, true) || is_needed_) return;
    replaces_ = !before_.defined() || !so_far.Uses(before_.view().bytes());
    if (replaces_) before_ = {};
  }

  void Keep() override {
    after_ = leaf_->grad;
    leaves_it_open_ = adds_ && after_.defined() && VersionOf(after_) == leaf_->grad_version;
    if (before_.defined() && !after_.defined()) Undo();  // The first run is yet to use it.
    saved_ = {};
  }

  void BeforeRun() override {
    Save();
    const bool had_gradient = HasGradient(*leaf_);
    const bool starts_anew = replaces_ || (adds_ && (starts_anew_ || StartsAnew(*leaf_)));
    SupplyGradient(had_gradient ? leaf_->grad : Tensor());
    if (!is_changed_ && !had_gradient) return;
    if (starts_anew) leaf_->faults_thrown = ops::FaultsThrown(*leaf_->device);
    if (is_changed_) leaf_->grad_serial = NextSerial();
    leaf_->grad = after_;
    leaf_->awaits_run = false;
  }

  void AfterRun() override {
    if (leaves_it_open_) leaf_->grad_version = VersionOf(after_);
  }

  void Undo() noexcept override {
    leaf_->grad = saved_;
    leaf_->awaits_run = awaited_run_;
  }

 private:
  void Save() {
    saved_ = leaf_->grad;
    awaited_run_ = leaf_->awaits_run;
  }

  // Puts the present gradient, or zeros, where the recording found one.
  void SupplyGradient(const Tensor& now) {
    if (!before_.defined()) {
      return Require(
          replaces_ || !now.defined(),
          "Sequence: the run would {} a gradient of shape {}, as there was none when it was "
          "recorded. Clear it first, or to add them up, make it zeros before recording",
          is_changed_ ? "replace" : "ignore", leaf_->shape);
    }
    if (now.defined() && AreIdentical(now.view(), before_.view())) return;
    Require(!is_needed_ || now.defined(),
            "Sequence: its update needs a gradient of shape {}, and there is none", leaf_->shape);
    Require(!leaf_->reservation || !IsHeldByUser(before_),
            "Sequence: the run would write over an earlier gradient of shape {}, which you still "
            "hold. Keep a copy instead",
            leaf_->shape);
    now.defined() ? cleat::Copy(before_, now) : Fill(before_, 0);
  }

  std::shared_ptr<GradNode> leaf_;
  Tensor before_;
  Tensor after_;
  bool is_changed_ = false;
  bool is_needed_ = false;  // Whether an update takes the gradient as a run finds it.
  bool replaces_ = false;   // Whether the recording began by clearing or setting it.
  bool adds_ = false;
  bool starts_anew_ = false;
  bool leaves_it_open_ = false;  // Whether a later Backward would go on with the same gradient.
  Tensor saved_;                 // These two are for Undo.
  bool awaited_run_ = false;
};

// Null unless the leaf's device is recording.
GradientEffect* EffectOn(const std::shared_ptr<GradNode>& leaf) {
  if (!IsRecorded(*leaf)) return nullptr;
  return &Recording::Current()->EffectOn<GradientEffect>(leaf.get(), leaf);
}

class FrozenLeaves final : public HostEffect {
 public:
  static FrozenLeaves* OfRecording() {
    Recording* recording = Recording::Current();
    return recording != nullptr ? &recording->EffectOn<FrozenLeaves>(nullptr) : nullptr;
  }

  std::string WhyStale() const override {
    for (const auto& [leaf, was_frozen] : seen) {
      if (!has_backward || was_frozen.value_or(leaf->is_frozen) == leaf->is_frozen) continue;
      return fmt::format("a leaf of shape {} has {} requiring a gradient", leaf->shape,
                         leaf->is_frozen ? "stopped" : "started");
    }
    return {};
  }

  // Nothing for a leaf that the recording itself froze or thawed first.
  std::map<std::shared_ptr<GradNode>, std::optional<bool>> seen;
  bool has_backward = false;
};

void SetFrozen(const std::shared_ptr<GradNode>& leaf, bool is_frozen) {
  if (FrozenLeaves* leaves = FrozenLeaves::OfRecording()) leaves->seen.try_emplace(leaf);
  leaf->is_frozen = is_frozen;
}

// Gives a leaf with a reservation a buffer whose contents nobody else can want.
void RenewBuffer(GradNode& leaf) {
  if (!leaf.reservation) return;
  auto& [dtype, strides, is_recorded] = *leaf.reservation;
  const bool was_recorded = std::exchange(is_recorded, IsRecorded(leaf));
  if (!leaf.buffer.defined() || IsHeldByUser(leaf.buffer) || (was_recorded && !is_recorded)) {
    leaf.buffer = Tensor(leaf.device, leaf.shape, dtype);
    SetLayout(leaf.buffer, strides);
  }
  if (is_recorded) Recording::Current()->Adopt(leaf.buffer.block());
}

void NoteReplacing(const std::shared_ptr<GradNode>& leaf) {
  GradientEffect* effect = EffectOn(leaf);
  if (effect != nullptr) effect->NoteReplacing(*Recording::Current());
}

void ReplaceGradient(GradNode& leaf, Tensor gradient) {
  leaf.grad = std::move(gradient);
  leaf.awaits_run = IsRecorded(leaf);
  leaf.faults_thrown = ops::FaultsThrown(*leaf.device);
  leaf.grad_serial = NextSerial();
}

// Tied leaves only ever add to their buffers, so the first gradient of any makes them all zeros.
void OpenTiedBuffers(const Leaves& tied) {
  if (std::ranges::any_of(tied, [](const auto& leaf) { return HasGradient(*leaf); })) return;
  for (auto leaf = tied.begin(); leaf != tied.end(); ++leaf) {
    const auto is_same = [&](const std::shared_ptr<GradNode>& other) {
      return AreIdentical(other->buffer.view(), (*leaf)->buffer.view());
    };
    if (std::none_of(tied.begin(), leaf, is_same)) Fill((*leaf)->buffer, 0);
  }
}

}  // namespace

uint64_t NextSerial() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

GradNode::GradNode(const Tensor& tensor)
    : device(tensor.device()), shape(tensor.shape()), dtype(tensor.dtype()) {}

// A loop, since a long chain of nodes that destroyed each other would overflow the stack.
GradNode::~GradNode() {
  if (is_listed) Unlist(*this);
  while (!inputs.empty()) {
    const std::shared_ptr<GradNode> input = std::move(inputs.back());
    inputs.pop_back();
    if (input.use_count() != 1) continue;
    std::move(input->inputs.begin(), input->inputs.end(), std::back_inserter(inputs));
    input->inputs.clear();
  }
}

const std::shared_ptr<GradNode>& LeafOf(std::string_view op, const Tensor& tensor) {
  const std::shared_ptr<GradNode>& node = TensorImpl::Of(tensor).node;
  Require(node != nullptr && node->is_leaf(),
          "{}: only a tensor on which RequireGrad was called keeps a gradient", op);
  return node;
}

void RequireGradientFor(std::string_view op, const Tensor& tensor, const Tensor& gradient) {
  RequireSameDevice(op, tensor, gradient);
  Require(gradient.shape() == tensor.shape() && IsFloating(gradient.dtype()),
          "{}: the gradient of {} must be floating-point and of that shape, got {}", op,
          tensor.view(), gradient.view());
}

bool HasGradient(const GradNode& leaf) {
  return leaf.grad.defined() && (!leaf.awaits_run || IsRecorded(leaf));
}

Leaves BeginGradient(const std::shared_ptr<GradNode>& leaf) {
  Leaves tied = TiedTo(leaf);
  for (const std::shared_ptr<GradNode>& each : tied) {
    if (GradientEffect* effect = EffectOn(each)) effect->NoteAdding(*Recording::Current());
    if (StartsAnew(*each)) each->faults_thrown = ops::FaultsThrown(*each->device);
    each->grad_serial = NextSerial();
    if (!HasGradient(*each)) RenewBuffer(*each);
  }
  if (tied.size() == 1) return tied;
  OpenTiedBuffers(tied);
  for (const std::shared_ptr<GradNode>& each : tied) {
    if (HasGradient(*each)) continue;
    each->grad = each->buffer;
    each->awaits_run = IsRecorded(*each);
  }
  return tied;
}

void NoteNeed(const std::shared_ptr<GradNode>& leaf) {
  if (GradientEffect* effect = EffectOn(leaf)) effect->NoteNeed();
}

void NoteLookAt(const std::shared_ptr<GradNode>& leaf) {
  if (FrozenLeaves* leaves = FrozenLeaves::OfRecording()) {
    leaves->seen.try_emplace(leaf, leaf->is_frozen);
  }
}

void NoteBackward() {
  if (FrozenLeaves* leaves = FrozenLeaves::OfRecording()) leaves->has_backward = true;
}

}  // namespace internal

using internal::GradNode;
using internal::LeafOf;
using internal::Require;
using internal::TensorImpl;

const Tensor& Tensor::RequireGrad(const Tensor& buffer) const {
  TensorImpl& impl = TensorImpl::Of(*this);
  Require(IsFloating(dtype()), "RequireGrad: needs a floating-point tensor, got {}", impl.view);
  Require(!impl.node || impl.node->is_leaf(),
          "RequireGrad: the tensor is a function's result; Detach it first");
  if (buffer.defined()) {
    internal::RequireGradientFor("RequireGrad", *this, buffer);
    Require(buffer.view().IsWritable(),
            "RequireGrad: the buffer's elements must not overlap, got {} with strides {}",
            buffer.view(), buffer.strides());
  }
  if (!impl.node) impl.node = std::make_shared<GradNode>(*this);
  internal::SetFrozen(impl.node, false);
  if (buffer.defined()) {
    if (std::exchange(impl.node->is_listed, false)) internal::Unlist(*impl.node);
    impl.node->buffer = buffer.Detach();
    impl.node->reservation = nullptr;
    internal::List(impl.node);
    ClearGrad();
  }
  return *this;
}

void Tensor::ReserveGrad(DType dtype) const {
  GradNode& leaf = *LeafOf("ReserveGrad", *this);
  Require(IsFloating(dtype), "ReserveGrad: needs a floating-point type, got {}", dtype);
  if (leaf.buffer.defined() && !leaf.reservation) return;
  const Strides layout = view().IsDense() ? strides() : internal::PackedStrides(shape());
  if (leaf.reservation && leaf.reservation->dtype == dtype && leaf.reservation->strides == layout) {
    return;
  }
  leaf.buffer = {};
  leaf.reservation = std::make_unique<GradNode::Reservation>(GradNode::Reservation{dtype, layout});
}

Tensor Tensor::grad_buffer() const {
  return keeps_grad() && impl_->node->is_listed ? impl_->node->buffer.Detach() : Tensor();
}

bool Tensor::SharesGradWith(const Tensor& other) const {
  return keeps_grad() && impl_->node == TensorImpl::Of(other).node;
}

bool Tensor::keeps_grad() const {
  const GradNode* node = TensorImpl::Of(*this).node.get();
  return node != nullptr && node->is_leaf();
}

bool Tensor::requires_grad() const {
  const std::shared_ptr<GradNode>& node = TensorImpl::Of(*this).node;
  if (node == nullptr) return false;
  if (node->is_leaf()) internal::NoteLookAt(node);
  return !node->is_frozen;
}

void Tensor::Freeze() const { internal::SetFrozen(LeafOf("Freeze", *this), true); }

Tensor Tensor::grad() const {
  const std::shared_ptr<GradNode>& leaf = LeafOf("grad", *this);
  internal::EffectOn(leaf);
  return leaf->grad.defined() ? leaf->grad.Detach() : Tensor();
}

void Tensor::ClearGrad() const {
  for (const std::shared_ptr<GradNode>& leaf : internal::TiedTo(LeafOf("ClearGrad", *this))) {
    internal::NoteReplacing(leaf);
    internal::ReplaceGradient(*leaf, {});
  }
}

void Tensor::SetGrad(const Tensor& gradient) const {
  const std::shared_ptr<GradNode>& leaf = LeafOf("SetGrad", *this);
  internal::RequireGradientFor("SetGrad", *this, gradient);
  internal::NoteReplacing(leaf);
  Tensor values = gradient.Detach();
  if (internal::TiedTo(leaf).size() > 1) {
    values = Copy(Tensor(device(), shape(), values.dtype()), values);  // It may be their buffer.
    internal::BeginGradient(leaf);
  }
  internal::RenewBuffer(*leaf);
  const Tensor own = leaf->buffer.defined() ? leaf->buffer : Tensor(device(), shape(), dtype());
  internal::ReplaceGradient(*leaf, Copy(own, values));
}

}  // namespace cleat
