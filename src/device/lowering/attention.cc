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

}  // namespace cleat::internal
