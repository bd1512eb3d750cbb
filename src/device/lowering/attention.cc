#include "device/lowering/attention.h"

#include "base/arithmetic.h"

namespace cleat::internal {

void LowerAttention(Attention op, DType dtype, int64_t granule, Plan& plan,
                    const std::function<void(const Attention&)>& attend) {
  constexpr int64_t kPitchLimit = 1 << 23;
  const int64_t size = op.size();
  std::vector<Map> copies_back;
  const auto lower = [&](View& matrix, bool is_read) {
    int64_t starts = matrix.offset | size;
    for (const int axis : {0, 1, 2}) {
      if (matrix.shape[axis] == 1) matrix.strides[axis] = axis == 2 ? size : 0;
      starts |= matrix.strides[axis];
    }
    if (matrix.dtype == dtype && matrix.strides[3] == 1 && starts % granule == 0 &&
        matrix.strides[2] < kPitchLimit) {
      return;
    }
    Shape shape = matrix.shape;
    shape[3] = RoundUp(size, granule);
    const View copy = plan.Scratch(dtype, shape);
    if (!is_read) {
      copies_back.push_back(ConversionMap(op.name, matrix, copy.Sliced(3, 0, size)));
    } else {
      if (shape[3] > size)
        plan.Add({WithZeroAccumulator(StoringAccumulator(op.name, op.arithmetic(), copy))});
      plan.Add({ConversionMap(op.name, copy.Sliced(3, 0, size), matrix)});
    }
    matrix = copy;
  };
  for (View* matrix : {&op.q, &op.k, &op.v}) lower(*matrix, /*is_read=*/true);
  lower(op.y, /*is_read=*/op.gradient.has_value());
  if (op.gradient) {
    auto& [dy, dq, dk, dv] = *op.gradient;
    for (View* matrix : {&dy, &dq, &dk, &dv}) lower(*matrix, /*is_read=*/matrix == &dy);
  }
  attend(op);
  for (Map& copy : copies_back) plan.Add({std::move(copy)});
}

Attention WithSharersAsQueries(Attention op) {
  const int64_t sharers = op.heads() / op.key_heads();
  if (op.queries() > 1 || sharers == 1 || op.gradient || op.dropout || op.causal_offset < 0)
    return op;
  const int64_t seen = std::min(op.keys(), op.causal_offset + 1);
  const auto fold = [&](View& view) {
    view.shape = {view.shape[0], view.shape[1] / sharers, sharers, view.shape[3]};
    view.strides = {view.strides[0], view.strides[1] * sharers, view.strides[1], view.strides[3]};
  };
  for (View* view : {&op.q, &op.y, &op.log_sums}) fold(*view);
  for (View* view : {&op.k, &op.v}) *view = view->Sliced(2, 0, seen);
  if (op.mask) fold(*(op.mask = op.mask->Sliced(3, 0, seen)));
  op.causal_offset = seen;
  return op;
}

}  // namespace cleat::internal
