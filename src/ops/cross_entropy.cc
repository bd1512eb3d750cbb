#include "cleat/ops/cross_entropy.h"

#include "ops/call.h"

namespace cleat::ops {
namespace {

using ReduceKind = ir::Reduce::Kind;

// The one pass that gives each row's loss and gradient.
class Pass {
 public:
  Pass(Call& call, const CrossEntropyInputs& inputs, const CrossEntropyOptions& options)
      : call_(call),
        options_(options),
        op_{call.name(), call.In("logits", inputs.logits), call.In("labels", inputs.labels), {}},
        weights_(call.OptionalIn(inputs.weights)) {
    op_.Validate();
    op_.ignored_label = options.ignored_label;
    if (weights_) weights_ = weights_->BroadcastTo(call.name(), op_.labels.shape);
  }

  Shape LossShape() const { return is_by_row() ? op_.labels.shape : Shape{}; }

  void TakeGradient(const Gradient& dlogits) {
    gradient_ = call_.GradientOut("dlogits", dlogits, op_.logits.shape, {}, op_.logits.dtype);
  }

  // Each of the two is optional.
  void Run(const std::optional<ir::View>& dloss, const std::optional<ir::View>& loss) {
    // The gradient is stored in the logits' type, so they take its type if that is the wider.
    if (gradient_) {
      op_.logits = call_.As(CommonType(op_.logits.dtype, gradient_->dtype), op_.logits);
      op_.gradient = call_.WrittenPackedAs(op_.logits.dtype, *gradient_);
    }
    const DType arithmetic = ArithmeticOf(op_.logits.dtype);
    op_.losses = loss && is_by_row() ? call_.WrittenPackedAs(arithmetic, *loss)
                                     : call_.New(arithmetic, op_.labels.shape);
    if (weights_ || dloss) op_.weights = Factors(dloss, arithmetic);
    const bool is_plain_mean = options_.reduction == Reduction::kMean && !op_.weights;
    op_.weighs_evenly = is_plain_mean && op_.ignored_label && op_.rows() > 0;
    const int64_t divisor = is_plain_mean && !op_.weighs_evenly ? op_.rows() : 1;
    op_.scale = 1.0 / static_cast<double>(divisor);
    call_.Run({op_});
    if (loss && !is_by_row()) {
      ir::Formula terms(op_.name, arithmetic, op_.labels.shape);
      call_.Reduce(ReduceKind::kSum, terms.Input(op_.losses), *loss, divisor);
    }
    call_.Finish();
  }

 private:
  bool is_by_row() const { return options_.reduction == Reduction::kNone; }

  Expr Weight(ir::Formula& formula) const {
    const Expr weight = weights_ ? formula.Input(*weights_) : formula.Constant(1);
    if (!op_.ignored_label) return weight;
    return Select(IsEqual(formula.Input(op_.labels, DType::kI64), *op_.ignored_label), 0, weight);
  }

  // What each row's loss is multiplied by, so that their sum is the result.
  ir::View Factors(const std::optional<ir::View>& dloss, DType arithmetic) const {
    ir::Map map = call_.NewMap(arithmetic, op_.labels.shape);
    Expr factor = Weight(map.formula);
    if (options_.reduction == Reduction::kMean) {
      const ir::View total = call_.New(arithmetic, {});
      call_.Reduce(ReduceKind::kSum, factor, total);
      factor = factor / map.formula.Input(total);
    }
    const ir::View factors = call_.New(arithmetic, op_.labels.shape);
    map.Store(factors, dloss ? factor * map.formula.Input(*dloss) : factor);
    call_.Run({std::move(map)});
    return factors;
  }

  Call& call_;
  const CrossEntropyOptions& options_;
  ir::CrossEntropy op_;
  std::optional<ir::View> weights_;
  std::optional<ir::View> gradient_;
};

}  // namespace

void CrossEntropy(const Target& target, const CrossEntropyInputs& inputs,
                  const CrossEntropyOutputs& outputs, const CrossEntropyOptions& options) {
  Call call(target, "CrossEntropy");
  Pass pass(call, inputs, options);
  std::optional<ir::View> loss;
  if (outputs.loss.defined() || !outputs.dlogits.view.defined()) {
    loss = call.FloatsOut("loss", outputs.loss, pass.LossShape());
  }
  pass.TakeGradient(outputs.dlogits);
  pass.Run(std::nullopt, loss);
}

void CrossEntropyBackward(const Target& target, const CrossEntropyBackwardInputs& inputs,
                          const Gradient& dlogits, const CrossEntropyOptions& options) {
  Call call(target, "CrossEntropyBackward");
  Pass pass(call, {inputs.logits, inputs.labels, inputs.weights}, options);
  const ir::View dloss = call.FloatsIn("dloss", inputs.dloss, pass.LossShape());
  pass.TakeGradient(dlogits);
  if (dlogits.view.defined()) pass.Run(dloss, std::nullopt);
}

}  // namespace cleat::ops
