#include "tensor/autograd.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "cleat/ops/reduce.h"
#include "tensor/leaf.h"

namespace cleat {
namespace internal {
namespace {

class BackwardPass final : public Gradients {
 public:
  BackwardPass(Tensor seed, bool is_one) : seed_(std::move(seed)), is_one_(is_one) {}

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
      const ArithmeticScope arithmetic(node->arithmetic);
      std::exchange(node->backward, nullptr)(gradient, *this);
      for (const auto& [input, written] : std::exchange(destinations_, {})) {
        Accumulate(input, written, /*is_new=*/true);
      }
    }
    for (const std::shared_ptr<GradNode>& leaf : leaves_) {
      leaf->faults_thrown = std::min(leaf->faults_thrown, faults_thrown_);
      if (leaf->grad.defined()) leaf->grad_version = VersionOf(leaf->grad);
    }
  }

  bool needed(size_t input) const override { return inputs_[input] != nullptr; }

  bool IsSeed(const Tensor& dy) const override {
    return is_one_ && dy.block() == seed_.block() && VersionOf(seed_) == seed_version_;
  }

  ops::View Destination(size_t input, Layout layout) override {
    if (!needed(input)) return {};
    const std::shared_ptr<GradNode>& node = inputs_[input];
    // One tensor may be several of the inputs.
    const bool is_taken = std::ranges::count(destinations_, node, &Written::first) > 0;
    const bool takes_buffer = !is_taken && IsBufferFree(*node) &&
                              (layout != Layout::kRowMajor || node->buffer.view().IsPacked());
    const Tensor destination = takes_buffer ? node->buffer : NewGradient(*node);
    if (!takes_buffer && layout == Layout::kImages) PutChannelsLast(destination);
    if (!node->is_leaf() && layout == Layout::kHeads) PutHeadsInRows(destination);
    return destinations_.emplace_back(node, destination).second.view();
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
  using Written = std::pair<std::shared_ptr<GradNode>, Tensor>;

  struct Pending {
    std::shared_ptr<GradNode> node;
    Tensor gradient;
    bool is_own = false;  // If not, it may be shared with another node.
  };

  void Reach(const std::shared_ptr<GradNode>& node) {
    if (node == nullptr) return;
    if (!node->is_leaf()) {
      faults_thrown_ = std::min(faults_thrown_, node->faults_thrown);
    } else if (!leaves_.contains(node)) {
      const Leaves begun = BeginGradient(node);
      leaves_.insert(begun.begin(), begun.end());
    }
  }

  static bool DoesBufferSuit(const GradNode& node) {
    return node.buffer.defined() &&
           (node.buffer.dtype() == node.dtype || node.buffer.dtype() == ArithmeticFor(node.dtype));
  }

  static bool IsBufferFree(const GradNode& node) {
    return DoesBufferSuit(node) && !node.grad.defined();
  }

  static Tensor NewGradient(const GradNode& node) {
    return {node.device, node.shape, DoesBufferSuit(node) ? node.buffer.dtype() : node.dtype};
  }

  static Tensor DestinationFor(const GradNode& node) {
    return IsBufferFree(node) && node.buffer.view().IsPacked() ? node.buffer : NewGradient(node);
  }

  // Nothing else holds a gradient that `is_new`, so a leaf may keep it.
  void Accumulate(const std::shared_ptr<GradNode>& node, Tensor gradient, bool is_new = false) {
    if (gradient.shape() != node->shape) {  // The node was broadcast.
      const Tensor sums = DestinationFor(*node);
      ops::Reduce({node->device, "Sum"}, ops::ReduceOp::kSum, gradient.view(), sums.view());
      gradient = sums;
    }
    if (!node->is_leaf()) {
      gradient = Cast(gradient, node->dtype);
      const auto [entry, is_first] = pending_.try_emplace(node->serial, Pending{node, gradient});
      if (!is_first) entry->second = {node, entry->second.gradient + gradient, /*is_own=*/true};
      return;
    }
    if (HasGradient(*node)) {
      cleat::Add(node->grad, gradient, node->grad);
    } else {
      const Tensor own = node->buffer.defined()                 ? node->buffer
                         : is_new && gradient.view().IsPacked() ? gradient
                                                                : NewGradient(*node);
      if (!AreIdentical(own.view(), gradient.view())) cleat::Copy(own, gradient);
      node->grad = own;
      node->awaits_run = IsRecorded(*node);
    }
  }

  const Tensor seed_;
  const bool is_one_;
  const uint64_t seed_version_ = VersionOf(seed_);
  std::map<uint64_t, Pending, std::greater<>> pending_;
  std::vector<std::shared_ptr<GradNode>> inputs_;  // These two are of the node in hand.
  std::vector<Written> destinations_;
  std::set<std::shared_ptr<GradNode>> leaves_;
  uint64_t faults_thrown_ = UINT64_MAX;  // When the oldest of the other nodes was made.
};

bool HoldsGradientOfLeaf(const GradNode& root, const ops::View& view) {
  std::set seen = {&root};
  for (std::vector left = {&root}; !left.empty();) {
    const GradNode& node = *left.back();
    left.pop_back();
    for (const Tensor* kept : {&node.grad, &node.buffer}) {
      if (kept->defined() && kept->block() == view.block()) return true;
    }
    for (const std::shared_ptr<GradNode>& input : node.inputs) {
      if (input && seen.insert(input.get()).second) left.push_back(input.get());
    }
  }
  return false;
}

}  // namespace

bool NeedsGrad(const Tensor& tensor) {
  return IsGradEnabled() && tensor.defined() && tensor.requires_grad();
}

Saved::Saved(std::string_view op, const Tensor& tensor)
    : op_(op),
      tensor_(tensor.defined() ? tensor.Detach() : tensor),
      version_(tensor.defined() ? VersionOf(tensor) : 0) {}

const Tensor& Saved::get() const {
  if (tensor_.defined() && VersionOf(tensor_) != version_) {
    Fail("Backward: {} saved {} for its gradient, and that has been written since", op_,
         tensor_.view());
  }
  return tensor_;
}

SavedOperand::SavedOperand(std::string_view op, const Operand& operand) {
  if (const Tensor* tensor = std::get_if<Tensor>(&operand.value)) {
    saved_.emplace(op, *tensor);
  } else {
    number_ = operand;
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

bool IsGradEnabled() { return ThreadContext::Current().is_grad_enabled; }
void SetGradEnabled(bool enabled) { ThreadContext::Current().is_grad_enabled = enabled; }

NoGradScope::NoGradScope() : was_enabled_(IsGradEnabled()) { SetGradEnabled(false); }
NoGradScope::~NoGradScope() { SetGradEnabled(was_enabled_); }

Tensor Tensor::WithElements(const Tensor& elements) const {
  internal::RequireSameDevice("Tensor::WithElements", *this, elements);
  Require(elements.shape() == shape() && elements.dtype() == dtype(),
          "Tensor::WithElements: needs {}, got {}", impl_->view, elements.view());
  Tensor result = elements.Detach();
  result.impl_->node = impl_->node;
  return result;
}

void Tensor::Backward(const Tensor& gradient) const {
  Require(requires_grad(), "Backward: the tensor does not depend on any that requires a gradient");
  if (gradient.defined()) {
    internal::RequireGradientFor("Backward", *this, gradient);
    Tensor seed = gradient.Detach();
    if (internal::HoldsGradientOfLeaf(*impl_->node, seed.view())) {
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
          result.view());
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
