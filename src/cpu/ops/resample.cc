#include "cpu/ops.h"
#include "cpu/ops/row_offset.h"
#include "device/parallel.h"

namespace cleat::internal::cpu {
namespace {

template <typename T>
void ResampleRow(const Resample& op, const std::array<View, 4>& operands, int64_t row) {
  const Shape& shape = operands[0].shape;
  const int last = shape.rank() - 1;
  std::array<int64_t, 4> at{};
  for (size_t j = 0; j < at.size(); ++j) at[j] = RowOffset(operands[j], shape, row);
  T* const y = reinterpret_cast<T*>(op.y.host());
  const T* const x = reinterpret_cast<const T*>(op.x.host());
  const auto* const firsts = reinterpret_cast<const int64_t*>(op.firsts.host());
  const T* const weights = reinterpret_cast<const T*>(op.weights.host());
  const int64_t step = op.x.strides[op.axis];
  const int64_t taps = op.taps();
  for (int64_t i = 0; i < shape[last]; ++i) {
    T sum = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const T weight = weights[at[3] + tap];
      if (weight != 0) sum += weight * x[at[1] + (firsts[at[2]] + tap) * step];
    }
    y[at[0]] = sum;
    for (size_t j = 0; j < at.size(); ++j) at[j] += operands[j].strides[last];
  }
}

}  // namespace

template <>
void Prepare(Resample& op, int threads, Plan& plan) {
  const std::array operands = op.Operands();
  const int64_t width = operands[0].shape[operands[0].rank() - 1];
  const auto resample = op.y.dtype == DType::kF64 ? ResampleRow<double> : ResampleRow<float>;
  plan.Add("loops", [=](Lane&) {
    ParallelFor(threads, op.y.count() / width, kElementsPerThread / width,
                [&](int64_t begin, int64_t end) {
                  for (int64_t row = begin; row < end; ++row) resample(op, operands, row);
                });
  });
}

}  // namespace cleat::internal::cpu
