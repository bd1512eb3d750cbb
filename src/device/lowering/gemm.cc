#include "device/lowering/gemm.h"

#include <utility>

#include "base/arithmetic.h"
#include "device/engine.h"

namespace cleat::internal {
namespace {

// Every provider counts in 32-bit integers, and a tile may reach past the last element.
constexpr int64_t kMaxElements = (int64_t{1} << 31) - 1024;

constexpr int64_t kPaddedRowBytes = 128;  // Long rows that are copied for alignment get this.

// 0 for its rows or 1 for its columns, whichever reach farther. Nothing if the matrix is small
// enough.
std::optional<int> AxisToCut(const View& batch) {
  const int first = batch.rank() - 2;
  const auto reach = [&](int axis) {
    return (batch.shape[first + axis] - 1) * batch.strides[first + axis];
  };
  if (reach(0) + reach(1) >= kMaxElements) return reach(0) >= reach(1) ? 0 : 1;
  const int64_t rows = batch.shape[first];
  const int64_t columns = batch.shape[first + 1];
  if (rows * columns > kMaxElements) return rows >= columns ? 0 : 1;
  return std::nullopt;
}

Shape AsBatch(const View& view) {
  const int64_t rows = view.shape[view.rank() - 2];
  const int64_t columns = view.shape[view.rank() - 1];
  return {view.rank() == 2 ? 1 : view.count() / rows / columns, rows, columns};
}

// `operand` is [..., m or n, k]. `side` is 0 for a and 1 for b.
View LowerOperand(std::string_view name, const View& operand, size_t side,
                  const GemmRequirements& requirements, Plan& plan) {
  const int64_t granule =
      CeilDiv(requirements.alignments[side], static_cast<int64_t>(SizeOf(requirements.operands)));
  const bool transposed = LayoutOf(operand).transposed && !requirements.needs_k_adjacent;
  const Shape shape = AsBatch(operand);
  const std::optional<View> batch = operand.Reshaped(shape);
  if (batch && operand.dtype == requirements.operands) {
    const MatrixLayout layout = LayoutOf(*batch);
    if (layout.pitch > 0 && layout.transposed == transposed && layout.pitch % granule == 0 &&
        batch->offset % granule == 0 && (shape[0] == 1 || batch->strides[0] % granule == 0)) {
      return *batch;
    }
  }
  const View source = batch && batch->strides[0] == 0 ? batch->Sliced(0, 0, 1) : operand;
  // Keeping the direction of the rows keeps the copy sequential.
  Shape padded = transposed ? source.Transposed().shape : source.shape;
  const int last = padded.rank() - 1;
  const int64_t padding =
      granule > 1 ? kPaddedRowBytes / static_cast<int64_t>(SizeOf(requirements.operands)) : 1;
  const int64_t width = padded[last];
  padded[last] = RoundUp(width, width >= padding ? padding : granule);
  View copy = plan.Scratch(requirements.operands, padded).Sliced(last, 0, width);
  if (transposed) copy = copy.Transposed();
  plan.Add({ConversionMap(name, copy, source)});
  return copy.Reshaped(AsBatch(copy))->BroadcastTo(name, shape);
}

// Gives every view of `map` the three axes of the lowered Gemm, if their strides allow that.
std::optional<Map> LowerEpilogue(Map map, bool swapped, const Shape& shape) {
  bool fits = true;
  map.Visit([&](View& view, Access) {
    const std::optional<View> lowered = (swapped ? view.Transposed() : view).Reshaped(shape);
    fits = fits && lowered;
    view = lowered.value_or(view);
  });
  map.formula.domain = shape;
  return fits ? std::optional(std::move(map)) : std::nullopt;
}

Reduce RowSums(const Gemm& op) {
  const View a = op.a.rank() == 2 ? op.a : op.a.WithoutAxis(0);
  Reduce reduce{Reduce::Kind::kSum, Formula(op.name, op.sums, a.shape), *op.row_sums};
  reduce.formula.Input(a);
  return reduce;
}

void MultiplyEach(const Gemm& op, const GemmRequirements& requirements,
                  const std::function<void(const Gemm&)>& multiply) {
  if (requirements.takes_batches) return multiply(op);
  for (int64_t i = 0; i < op.batches(); ++i) {
    Gemm one = op;
    for (View* view : {&one.a, &one.b, &one.c}) *view = view->Sliced(0, i, i + 1);
    multiply(one);
  }
}

}  // namespace

std::array<Gemm, 2> HalvesOf(const Gemm& op, GemmAxis along) {
  using enum GemmAxis;
  std::array halves = {op, op};
  for (const bool is_second : {false, true}) {
    Gemm& half = halves[is_second ? 1 : 0];
    const auto cut = [&](View& view, GemmAxis rows, GemmAxis columns) {
      if (along != kBatch && along != rows && along != columns) return;
      const int axis = along == kBatch ? 0 : view.rank() - (along == rows ? 2 : 1);
      const int64_t size = view.shape[axis];
      const int64_t middle = size > 256 ? RoundUp(size / 2, 128) : size / 2;  // Keeps it aligned.
      view = is_second ? view.Sliced(axis, middle, size) : view.Sliced(axis, 0, middle);
    };
    cut(half.a, kM, kK);
    cut(half.b, kK, kN);
    cut(half.c, kM, kN);
    if (along == kK && is_second) half.beta = 1;
  }
  return halves;
}

void AddInHalves(const Gemm& op, GemmAxis along, Plan& plan) {
  for (Gemm& half : HalvesOf(op, along)) plan.Add({std::move(half)});
}

bool TryInHalves(const Gemm& op, Plan& plan) {
  if (op.im2col || op.c.count() == 0 || op.k() == 0 || op.alpha == 0) return false;
  const std::optional<int> of_a = AxisToCut(op.a);
  const std::optional<int> of_b = AxisToCut(op.b);
  const std::optional<int> of_c = AxisToCut(op.c);
  if (!of_a && !of_b && !of_c) return false;
  const bool cuts_k = of_a == 1 || of_b == 0;
  const bool cuts_m = !cuts_k && (of_a == 0 || of_c == 0);

  View c = op.c;
  double beta = op.beta;
  if (op.row_sums) plan.Add({RowSums(op)});
  const Map epilogue = op.Epilogue();
  std::optional<View> product;
  if (op.epilogue || (cuts_k && op.c.dtype != op.sums)) {
    product = plan.Scratch(cuts_k || op.beta != 0 ? op.sums : op.c.dtype, epilogue.formula.domain);
    c = *product->Reshaped(op.c.shape);
    beta = 0;
  }
  AddInHalves({op.name, op.a, op.b, c, op.alpha, beta, op.sums},
              cuts_k   ? GemmAxis::kK
              : cuts_m ? GemmAxis::kM
                       : GemmAxis::kN,
              plan);
  if (product) plan.Add({ReadingAccumulator(epilogue, *product)});
  return true;
}

void LowerGemm(const Gemm& op, const GemmRequirements& requirements, Plan& plan,
               const std::function<void(const Gemm&)>& multiply) {
  const bool is_trivial = op.c.count() == 0 || op.k() == 0 || op.alpha == 0;
  const bool swapped = LayoutOf(op.c).transposed;
  Gemm lowered = op;
  if (op.row_sums && (is_trivial || swapped || !requirements.takes_row_sums)) {
    plan.Add({RowSums(op)});
    lowered.row_sums.reset();
  }
  if (is_trivial) return plan.Add({WithZeroAccumulator(op.Epilogue())});
  const View* images = !op.im2col ? nullptr : op.im2col->is_b ? &op.b : &op.a;
  for (const View* matrix : {&op.a, &op.b, &op.c}) {
    Require<Unsupported>(matrix == images || !AxisToCut(*matrix),
                         "{}: a matrix may span at most 2^31 - 1024 elements, got {}", op.name,
                         *matrix);
  }

  const auto oriented = [&](const View& view) { return swapped ? view.Transposed() : view; };
  if (images != &op.a) {
    lowered.a = LowerOperand(op.name, oriented(swapped ? op.b : op.a), 0, requirements, plan);
  }
  if (images != &op.b) {
    lowered.b =
        LowerOperand(op.name, oriented(swapped ? op.a : op.b).Transposed(), 1, requirements, plan)
            .Transposed();
  }
  const Shape shape = AsBatch(oriented(op.c));
  const auto can_store = [&](DType dtype) {
    return dtype == op.sums || dtype == requirements.operands;
  };
  const std::optional<View> c = oriented(op.c).Reshaped(shape);
  if (!op.epilogue && c && LayoutOf(*c).pitch > 0 && !LayoutOf(*c).transposed &&
      can_store(c->dtype)) {
    lowered.c = *c;
    return MultiplyEach(lowered, requirements, multiply);
  }

  lowered.beta = 0;
  const Map epilogue = op.Epilogue();
  if (requirements.takes_epilogue) {
    lowered.c = View::Packed(nullptr, op.c.dtype, shape);
    const bool splits_rows = epilogue.formula.domain != op.c.shape;
    lowered.epilogue = splits_rows ? epilogue : LowerEpilogue(epilogue, swapped, shape);
    if (lowered.epilogue) return multiply(lowered);
  }

  // The product goes to scratch, in c's own type if it would be rounded to that first anyway.
  const bool is_narrow = op.beta == 0 && can_store(op.c.dtype);
  const View product = plan.Scratch(is_narrow ? op.c.dtype : op.sums,
                                    swapped ? op.c.Transposed().shape : epilogue.formula.domain);
  lowered.c = *product.Reshaped(shape);
  lowered.epilogue.reset();
  MultiplyEach(lowered, requirements, multiply);
  plan.Add({ReadingAccumulator(epilogue, oriented(product))});
}

}  // namespace cleat::internal
