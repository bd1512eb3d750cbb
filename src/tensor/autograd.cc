#include "tensor/autograd.h"

#include <atomic>
#include <map>
#include <set>
#include <utility>

#include "device/thread_state.h"

namespace cleat {
namespace internal {
namespace {

thread_local bool grad_enabled = true;
std::atomic<uint64_t> next_serial = 0;

}  // namespace

struct GradNode {
  explicit GradNode(const Tensor& tensor)
      : device(tensor.device()), shape(tensor.shape()), dtype(tensor.dtype()) {}

  // A loop, since a long chain of nodes that destroyed each other would overflow the stack.
  ~GradNode() {
    while (!inputs.empty()) {
      const std::shared_ptr<GradNode> input = std::move(inputs.back());
      inputs.pop_back();
      if (input.use_count() != 1) continue;
      std::move(input->inputs.begin(), input->inputs.end(), std::back_inserter(inputs));
      input->inputs.clear();
    }
  }

  bool is_leaf() const { return op.empty(); }

  // A node is younger than its inputs, so falling serials are a topological order.
  const uint64_t serial = next_serial++;
  const std::shared_ptr<Device> device;
  const Shape shape;
  const DType dtype;

  // Of a function's result.
  std::string_view op;
  std::vector<std::shared_ptr<GradNode>> inputs;  // Null where no gradient is needed.
  BackwardFunction backward;
  const std::optional<DType> arithmetic = ChosenArithmetic();

  // Of a leaf.
  Tensor buffer;
  Tensor grad;
  bool is_frozen = false;
  bool awaits_run = false;  // Whether `grad` has been written only by a recording.
};

namespace {

// Whether a leaf has a gradient is known on the host, which a run of a sequence passes by.
class GradientEffect final : public HostEffect {
 public:
  GradientEffect(std::shared_ptr<GradNode> leaf, bool replaces)
      : leaf_(std::move(leaf)),
        replaces_(replaces),
        awaited_run_(leaf_->awaits_run),
        before_(leaf_->grad) {}

  void Undo() noexcept override {
    leaf_->grad = before_;
    leaf_->awaits_run = awaited_run_;
  }

  void Keep() override {
    after_ = leaf_->grad;
    if (replaces_) before_ = {};
  }

  void Replay() override {
    const Tensor now = leaf_->grad;
    if (before_.defined()) {
      if (!now.defined()) Fill(before_, 0);
      if (now.defined() && now.block() != before_.block()) cleat::Copy(before_, now);
    } else {
      Require(replaces_ || !now.defined() || leaf_->awaits_run,
              "Sequence: the run would replace a gradient of shape {}, as there was none when it "
              "was recorded. Clear it first, or to add them up, make it zeros before recording",
              leaf_->shape);
    }
    leaf_->grad = after_;
    leaf_->awaits_run = false;
  }

 private:
  std::shared_ptr<GradNode> leaf_;
  bool replaces_;  // Whether the recording began by clearing or setting the gradient.
  bool awaited_run_;
  Tensor before_;
  Tensor after_;
};

// Call before changing a leaf's gradient. Returns whether that change is only being recorded.
bool NoteChange(const std::shared_ptr<GradNode>& leaf, bool replaces) {
  if (!Engine::Of(*leaf->device).IsRecording()) return false;
  std::unique_ptr<HostEffect>& effect = Recording::Current()->effects[leaf.get()];
  if (!effect) effect = std::make_unique<GradientEffect>(leaf, replaces);
  return true;
}

void ReplaceGradient(const std::shared_ptr<GradNode>& leaf, Tensor gradient) {
  leaf->awaits_run = NoteChange(leaf, /*replaces=*/true);
  leaf->grad = std::move(gradient);
}

// Folds `gradient` back along the axes that broadcasting added to the node's shape.
Tensor SumToShape(const Tensor& gradient, const GradNode& node, const Tensor& out) {
  const int added = gradient.rank() - node.shape.rank();
  Shape folded;
  Shape kept;
  for (int axis = 0; axis < gradient.rank(); ++axis) {
    const bool was_broadcast = axis < added || node.shape[axis - added] != gradient.shape()[axis];
    was_broadcast ? folded.push_back(axis) : kept.push_back(gradient.shape()[axis]);
  }
  Sum(gradient, Axes(folded), Reshape(out, kept));
  return out;
}

class BackwardPass final : public Gradients {
 public:
  BackwardPass(Tensor seed, bool is_one) : seed_(std::move(seed)), is_one_(is_one) {}
  BackwardPass(const BackwardPass&) = delete;
  BackwardPass& operator=(const BackwardPass&) = delete;
  ~BackwardPass() { ExchangeArithmetic(callers_arithmetic_); }

  void Run(const std::shared_ptr<GradNode>& root) {
    const NoGradScope no_grad;
    Accumulate(root, seed_);
    while (!pending_.empty()) {
      auto [node, gradient, is_own] = std::move(pending_.extract(pending_.begin()).mapped());
      Require(static_cast<bool>(node->backward),
              "Backward: an earlier Backward has already freed the graph at {}", node->op);
      inputs_ = std::exchange(node->inputs, {});
      ExchangeArithmetic(node->arithmetic);
      std::exchange(node->backward, nullptr)(gradient, *this);
    }
  }

  bool needed(size_t input) const override { return inputs_[input] != nullptr; }

  bool IsSeed(const Tensor& dy) const override {
    return is_one_ && dy.block() == seed_.block() && ViewOf(dy).block->version() == seed_version_;
  }

  Tensor Destination(size_t input) override { return DestinationFor(*inputs_[input]); }

  Tensor ImageDestination(size_t input) override {
    const GradNode& node = *inputs_[input];
    if (IsBufferFree(node)) return node.buffer;
    Tensor fresh = DestinationFor(node);
    if (fresh.rank() == 4) PutChannelsLast(fresh);
    return fresh;
  }

  Tensor Accumulator(size_t input) override {
    const std::shared_ptr<GradNode>& node = inputs_[input];
    if (node->is_leaf()) {
      if (!HasGradient(*node, NoteChange(node, /*replaces=*/false))) {
        Accumulate(node, Fill(DestinationFor(*node), 0));
      }
      return node->grad;
    }
    Pending& entry = pending_.try_emplace(node->serial, Pending{node, {}}).first->second;
    if (!std::exchange(entry.is_own, true)) {
      const Tensor own = DestinationFor(*node);
      entry.gradient = entry.gradient.defined() ? cleat::Copy(own, entry.gradient) : Fill(own, 0);
    }
    return entry.gradient;
  }

  void Add(size_t input, const Tensor& gradient) override {
    if (needed(input)) Accumulate(inputs_[input], gradient);
  }

 private:
  struct Pending {
    std::shared_ptr<GradNode> node;
    Tensor gradient;
    bool is_own = false;  // If not, it may be shared with another node.
  };

  static bool HasGradient(const GradNode& leaf, bool is_recorded) {
    return leaf.grad.defined() && (is_recorded || !leaf.awaits_run);
  }

  static bool DoesBufferSuit(const GradNode& node) {
    return node.buffer.defined() &&
           (node.buffer.dtype() == node.dtype || node.buffer.dtype() == ArithmeticFor(node.dtype));
  }

  static bool IsBufferFree(const GradNode& node) {
    return DoesBufferSuit(node) && !node.grad.defined();
  }

  static Tensor DestinationFor(const GradNode& node) {
    if (IsBufferFree(node) && ViewOf(node.buffer).IsPacked()) return node.buffer;
    return {node.device, node.shape, DoesBufferSuit(node) ? node.buffer.dtype() : node.dtype};
  }

  void Accumulate(const std::shared_ptr<GradNode>& node, Tensor gradient) {
    if (gradient.shape() != node->shape)
      gradient = SumToShape(gradient, *node, DestinationFor(*node));
    if (!node->is_leaf()) {
      gradient = Cast(gradient, node->dtype);
      const auto [entry, is_first] = pending_.try_emplace(node->serial, Pending{node, gradient});
      if (!is_first) entry->second = {node, entry->second.gradient + gradient, /*is_own=*/true};
      return;
    }
    const bool is_recorded = NoteChange(node, /*replaces=*/false);
    if (HasGradient(*node, is_recorded)) {
      cleat::Add(node->grad, gradient, node->grad);
    } else {
      const Tensor own = node->buffer.defined() ? node->buffer : DestinationFor(*node);
      if (!AreIdentical(ViewOf(own), ViewOf(gradient))) cleat::Copy(own, gradient);
      node->grad = own;
      node->awaits_run = is_recorded;
    }
  }

  const Tensor seed_;
  const bool is_one_;
  const uint64_t seed_version_ = ViewOf(seed_).block->version();
  const std::optional<DType> callers_arithmetic_ = ChosenArithmetic();
  std::map<uint64_t, Pending, std::greater<>> pending_;
  std::vector<std::shared_ptr<GradNode>> inputs_;  // Of the node in hand.
};

bool HoldsGradientOfLeaf(const GradNode& root, const Block* block) {
  std::set seen = {&root};
  for (std::vector left = {&root}; !left.empty();) {
    const GradNode& node = *left.back();
    left.pop_back();
    for (const Tensor* kept : {&node.grad, &node.buffer}) {
      if (kept->defined() && kept->block() == block) return true;
    }
    for (const std::shared_ptr<GradNode>& input : node.inputs) {
      if (input && seen.insert(input.get()).second) left.push_back(input.get());
    }
  }
  return false;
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
          ViewOf(tensor), ViewOf(gradient));
}

}  // namespace

bool NeedsGrad(const Tensor& tensor) {
  return grad_enabled && tensor.defined() && tensor.requires_grad();
}

Saved::Saved(std::string_view op, const Tensor& tensor)
    : op_(op), tensor_(tensor.Detach()), version_(ViewOf(tensor).block->version()) {}

const Tensor& Saved::get() const {
  Require(ViewOf(tensor_).block->version() == version_,
          "Backward: {} saved {} for its gradient, and that block has been written since", op_,
          ViewOf(tensor_));
  return tensor_;
}

SavedOperand::SavedOperand(std::string_view op, const Operand& operand) {
  if (const Tensor* tensor = std::get_if<Tensor>(&operand.value)) {
    saved_.emplace(op, *tensor);
  } else {
    number_ = operand;
  }
}

void PassZerosBack(const Tensor& /*dy*/, Gradients& gradients) {
  for (const size_t input : {0, 1, 2}) {
    if (gradients.needed(input)) gradients.Accumulator(input);
  }
}

void Attach(std::string_view op, const Tensor& result, std::span<const Tensor* const> inputs,
            BackwardFunction backward) {
  auto node = std::make_shared<GradNode>(result);
  node->op = op;
  node->backward = std::move(backward);
  for (const Tensor* input : inputs) {
    const bool is_needed = input != nullptr && NeedsGrad(*input);
    node->inputs.push_back(is_needed ? TensorImpl::Of(*input).node : nullptr);
  }
  TensorImpl::Of(result).node = std::move(node);
}

}  // namespace internal

using internal::Require;
using internal::TensorImpl;
using internal::ViewOf;

bool IsGradEnabled() { return internal::grad_enabled; }
void SetGradEnabled(bool enabled) { internal::grad_enabled = enabled; }

NoGradScope::NoGradScope() : was_enabled_(std::exchange(internal::grad_enabled, false)) {}
NoGradScope::~NoGradScope() { internal::grad_enabled = was_enabled_; }

const Tensor& Tensor::RequireGrad(const Tensor& buffer) const {
  TensorImpl& impl = TensorImpl::Of(*this);
  Require(IsFloating(dtype()), "RequireGrad: needs a floating-point tensor, got {}", impl.view);
  Require(!impl.node || impl.node->is_leaf(),
          "RequireGrad: the tensor is a function's result; Detach it first");
  if (buffer.defined()) internal::RequireGradientFor("RequireGrad", *this, buffer);
  if (!impl.node) impl.node = std::make_shared<internal::GradNode>(*this);
  impl.node->is_frozen = false;
  if (buffer.defined()) {
    impl.node->buffer = buffer.Detach();
    impl.node->grad = {};
  }
  return *this;
}

bool Tensor::keeps_grad() const {
  const internal::GradNode* node = TensorImpl::Of(*this).node.get();
  return node != nullptr && node->is_leaf();
}

bool Tensor::requires_grad() const {
  const internal::GradNode* node = TensorImpl::Of(*this).node.get();
  return node != nullptr && !node->is_frozen;
}

void Tensor::Freeze() const { internal::LeafOf("Freeze", *this)->is_frozen = true; }
Tensor Tensor::grad() const { return internal::LeafOf("grad", *this)->grad; }
void Tensor::ClearGrad() const {
  internal::ReplaceGradient(internal::LeafOf("ClearGrad", *this), {});
}

void Tensor::SetGrad(const Tensor& gradient) const {
  const auto& leaf = internal::LeafOf("SetGrad", *this);
  internal::RequireGradientFor("SetGrad", *this, gradient);
  const Tensor own = leaf->buffer.defined() ? leaf->buffer : Tensor(device(), shape(), dtype());
  internal::ReplaceGradient(leaf, Copy(own, gradient.Detach()));
}

Tensor Tensor::WithElements(const Tensor& elements) const {
  internal::RequireSameDevice("Tensor::WithElements", *this, elements);
  Require(elements.shape() == shape() && elements.dtype() == dtype(),
          "Tensor::WithElements: needs {}, got {}", impl_->view, ViewOf(elements));
  Tensor result = elements.Detach();
  result.impl_->node = impl_->node;
  return result;
}

void Tensor::Backward(const Tensor& gradient) const {
  Require(requires_grad(), "Backward: the tensor does not depend on any that requires a gradient");
  if (gradient.defined()) {
    internal::RequireGradientFor("Backward", *this, gradient);
    Tensor seed = gradient.Detach();
    if (internal::HoldsGradientOfLeaf(*impl_->node, seed.block())) {
      seed = Copy(Tensor(device(), shape(), seed.dtype()), seed);
    }
    return internal::BackwardPass(seed, /*is_one=*/false).Run(impl_->node);
  }
  Require(count() == 1, "Backward: needs a tensor of one element, or a gradient; got {}",
          impl_->view);
  internal::BackwardPass(Fill(Tensor(device(), shape(), dtype()), 1), /*is_one=*/true)
      .Run(impl_->node);
}

Tensor WithGradient(const Tensor& result, const std::vector<Tensor>& inputs,
                    std::function<std::vector<Tensor>(const Tensor&)> backward,
                    const std::vector<Tensor>& saved) {
  constexpr std::string_view kName = "WithGradient";
  Require(IsFloating(result.dtype()), "{}: the result must be floating-point, got {}", kName,
          ViewOf(result));
  Tensor attached = result.Detach();
  if (std::none_of(inputs.begin(), inputs.end(), internal::NeedsGrad)) return attached;
  std::vector<const Tensor*> pointers;
  std::vector<Shape> shapes;
  for (const Tensor& input : inputs) {
    pointers.push_back(&input);
    shapes.push_back(input.shape());
  }
  std::vector<internal::Saved> watched;
  watched.reserve(saved.size());
  for (const Tensor& tensor : saved) watched.emplace_back(kName, tensor);
  internal::Attach(
      kName, attached, pointers,
      [=, backward = std::move(backward)](const Tensor& dy, internal::Gradients& gradients) {
        for (const internal::Saved& tensor : watched) tensor.get();
        const std::vector<Tensor> results = backward(dy);
        Require(results.size() == shapes.size(), "{}: expected {} gradients, got {}", kName,
                shapes.size(), results.size());
        for (size_t i = 0; i < results.size(); ++i) {
          if (!results[i].defined()) continue;
          Require(results[i].shape() == shapes[i], "{}: gradient {} must have shape {}, got {}",
                  kName, i, shapes[i], results[i].shape());
          gradients.Add(i, results[i]);
        }
      });
  return attached;
}

}  // namespace cleat
