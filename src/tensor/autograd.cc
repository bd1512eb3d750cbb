#include "tensor/autograd.h"

#include <map>
#include <set>
#include <utility>

#include "tensor/leaf.h"

namespace cleat {
namespace internal {
namespace {

thread_local bool grad_enabled = true;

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
    NoteBackward();
    Reach(root);
    Accumulate(root, seed_);
    while (!pending_.empty()) {
      auto [node, gradient, is_own] = std::move(pending_.extract(pending_.begin()).mapped());
      Require(static_cast<bool>(node->backward),
              "Backward: an earlier Backward has already freed the graph at {}", node->op);
      inputs_ = std::exchange(node->inputs, {});
      for (const std::shared_ptr<GradNode>& input : inputs_) Reach(input);
      ExchangeArithmetic(node->arithmetic);
      std::exchange(node->backward, nullptr)(gradient, *this);
    }
    for (const std::shared_ptr<GradNode>& leaf : leaves_) {
      leaf->faults_told = std::min(leaf->faults_told, faults_told_);
      if (leaf->grad.defined()) leaf->grad_version = ViewOf(leaf->grad).block->version();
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
      if (!HasGradient(*node)) Accumulate(node, Fill(DestinationFor(*node), 0));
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

  void Reach(const std::shared_ptr<GradNode>& node) {
    if (node == nullptr) return;
    if (!node->is_leaf()) faults_told_ = std::min(faults_told_, node->faults_told);
    if (node->is_leaf() && leaves_.insert(node).second) BeginGradient(node);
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
    if (HasGradient(*node)) {
      cleat::Add(node->grad, gradient, node->grad);
    } else {
      const Tensor own = node->buffer.defined() ? node->buffer : DestinationFor(*node);
      if (!AreIdentical(ViewOf(own), ViewOf(gradient))) cleat::Copy(own, gradient);
      node->grad = own;
      node->awaits_run = Engine::Of(*node->device).IsRecording();
    }
  }

  const Tensor seed_;
  const bool is_one_;
  const uint64_t seed_version_ = ViewOf(seed_).block->version();
  const std::optional<DType> callers_arithmetic_ = ChosenArithmetic();
  std::map<uint64_t, Pending, std::greater<>> pending_;
  std::vector<std::shared_ptr<GradNode>> inputs_;  // Of the node in hand.
  std::set<std::shared_ptr<GradNode>> leaves_;
  uint64_t faults_told_ = UINT64_MAX;  // When the oldest of the other nodes was made.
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
  const auto given = std::make_shared<const decltype(backward)>(std::move(backward));
  internal::Attach(
      kName, attached, pointers, [=](const Tensor& dy, internal::Gradients& gradients) {
        for (const internal::Saved& tensor : watched) tensor.get();
        const std::vector<Tensor> results = (*given)(dy);
        Require(results.size() == shapes.size(), "{}: expected {} gradients, got {}", kName,
                shapes.size(), results.size());
        for (size_t i = 0; i < results.size(); ++i) {
          if (!results[i].defined()) continue;
          Require(results[i].shape() == shapes[i], "{}: gradient {} must have shape {}, got {}",
                  kName, i, shapes[i], results[i].shape());
          gradients.Add(i, results[i]);
        }
      });
  TensorImpl::Of(attached).node->given_backward = given;
  return attached;
}

std::vector<const std::function<std::vector<Tensor>(const Tensor&)>*> Tensor::OwnedBackwards()
    const {
  std::vector<const std::function<std::vector<Tensor>(const Tensor&)>*> owned;
  if (impl_.use_count() != 1 || impl_->node.use_count() != 1) return owned;
  // A node is owned once all that hold it are.
  std::map<const internal::GradNode*, int64_t> owners;
  for (std::vector left = {impl_->node.get()}; !left.empty();) {
    const internal::GradNode& node = *left.back();
    left.pop_back();
    if (const auto given = node.given_backward.lock()) owned.push_back(given.get());
    for (const std::shared_ptr<internal::GradNode>& input : node.inputs) {
      if (input && ++owners[input.get()] == input.use_count()) left.push_back(input.get());
    }
  }
  return owned;
}

}  // namespace cleat
