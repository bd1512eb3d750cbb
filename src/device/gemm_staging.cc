#include "device/gemm_staging.h"

#include <limits>

#include "base/arithmetic.h"
#include "device/engine.h"

namespace cleat::internal {
namespace {

// Every provider counts in 32-bit integers.
constexpr int64_t kMaxElements = std::numeric_limits<int32_t>::max();

// `operand` is [m or n, k].
View StageOperand(std::string_view name, const View& operand, const GemmRequirements& requirements,
                  Plan& plan) {
  const MatrixLayout layout = LayoutOf(operand);
  const int64_t granule =
      CeilDiv(requirements.alignment, static_cast<int64_t>(SizeOf(requirements.operands)));
  const bool transposed = layout.transposed && !requirements.needs_k_adjacent;
  if (operand.dtype == requirements.operands && layout.pitch > 0 &&
      layout.transposed == transposed && layout.pitch % granule == 0 &&
      operand.offset % granule == 0) {
    return operand;
  }
  // Keeping the direction of the rows keeps the copy sequential.
  const Shape stored = transposed ? operand.Transposed().shape : operand.shape;
  View copy = plan.Scratch(requirements.operands, {stored[0], RoundUp(stored[1], granule)})
                  .Sliced(1, 0, stored[1]);
  if (transposed) copy = copy.Transposed();
  plan.Add({ConversionMap(name, copy, operand)});
  return copy;
}

// c = alpha * product + beta * c
Map Combination(const Gemm& op, const View* product) {
  Map map{Formula(op.name, ArithmeticFor(op.c.dtype), op.c.shape)};
  Formula& formula = map.formula;
  Expr sum = product != nullptr ? op.alpha * formula.Input(*product) : formula.Constant(0);
  if (op.beta != 0) sum = sum + op.beta * formula.Input(op.c);
  map.Store(op.c, sum);
  return map;
}

}  // namespace

void StageGemm(const Gemm& op, const GemmRequirements& requirements, Plan& plan,
               const std::function<void(const Gemm&)>& multiply) {
  if (op.c.count() == 0) return;
  if (op.k() == 0 || op.alpha == 0) {
    plan.Add({Combination(op, nullptr)});
    return;
  }
  for (const View* matrix : {&op.a, &op.b, &op.c}) {
    Require<Unsupported>(matrix->count() <= kMaxElements && matrix->Extent() <= kMaxElements,
                         "{}: a matrix may span at most 2^31 - 1 elements, got {} with strides {}",
                         op.name, *matrix, matrix->strides);
  }

  Gemm staged = op;
  if (LayoutOf(op.c).transposed) {
    staged.a = op.b.Transposed();
    staged.b = op.a.Transposed();
    staged.c = op.c.Transposed();
  }
  staged.a = StageOperand(op.name, staged.a, requirements, plan);
  staged.b = StageOperand(op.name, staged.b.Transposed(), requirements, plan).Transposed();

  const DType sums = ArithmeticFor(requirements.operands);
  const bool stores_c = op.c.dtype == sums ||
                        (requirements.stores_operand_type && op.c.dtype == requirements.operands);
  const bool scales = requirements.scales || (op.alpha == 1 && op.beta == 0);
  if (stores_c && scales && LayoutOf(staged.c).pitch > 0) {
    multiply(staged);
    return;
  }
  const Gemm product{op.name, staged.a, staged.b, plan.Scratch(sums, staged.c.shape)};
  multiply(product);
  plan.Add({Combination(staged, &product.c)});
}

}  // namespace cleat::internal
