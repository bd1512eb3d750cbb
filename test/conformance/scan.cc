#include <algorithm>
#include <cmath>

#include "conformance/harness.h"

namespace cleat::test {
namespace {

using enum DType;
using enum Layout;

using ops::ScanOp;

class ScanTest : public DeviceTest {
 protected:
  // Small whole numbers, so that every order of combining them gives the same.
  void Check(ScanOp op, DType dtype, const Shape& shape, const ops::ScanOptions& options,
             Layout layout = kShifted) {
    SCOPED_TRACE(ToString(shape) + " on axis " + std::to_string(options.axis));
    Values x = RandomValues(shape.count(), kI32, -9, 9, 1);
    if (op == ScanOp::kProduct)
      std::ranges::transform(x, x.begin(), [](double v) { return v < 0 ? -1 : 1; });
    if (op >= ScanOp::kMax && IsFloating(dtype)) x[x.size() / 2] = NAN;
    const Guarded y(device, shape, dtype, layout);
    ops::Scan(device, op, Guarded(device, shape, dtype, layout, x).view(), y.view(), options);

    const int64_t length = shape[options.axis];
    const int64_t step = Shape(std::span(shape.begin() + options.axis + 1, shape.end())).count();
    if (options.reverses) std::ranges::reverse(x);
    for (int64_t i = 0; i < shape.count(); ++i) {
      if (i / step % length == 0) continue;
      const double before = x[i - step];
      if (op == ScanOp::kSum) x[i] += before;
      if (op == ScanOp::kProduct) x[i] *= before;
      if (std::isnan(before) || (op == ScanOp::kMax && before > x[i]) ||
          (op == ScanOp::kMin && before < x[i]))
        x[i] = before;
    }
    if (options.reverses) std::ranges::reverse(x);
    for (double& value : x) value = RoundTo(dtype, value);
    EXPECT_TRUE(AreNear(y.Read(), x));
  }
};

// Runs have 64 elements, and so do the runs of their totals.
LABELED_TEST_P(ScanTest, SumsAnyAxisInEitherDirection, label::kOtherDrivers,
               label::kSmallWorkGroups) {
  for (const bool reverses : {false, true}) {
    for (const int64_t length : {1, 64, 65, 4097})
      Check(ScanOp::kSum, kF32, {2, length}, {1, reverses});
    Check(ScanOp::kSum, kF32, {130, 70}, {0, reverses});
    Check(ScanOp::kSum, kF32, {3, 70, 5}, {1, reverses});
  }
}

TEST_P(ScanTest, TakesEveryOpAndOtherTypes) {
  for (const ScanOp op : {ScanOp::kProduct, ScanOp::kMax, ScanOp::kMin})
    Check(op, kF32, {3, 200}, {1});
  Check(ScanOp::kSum, kI64, {300000}, {0});
  Check(ScanOp::kSum, kBF16, {700, 2}, {0}, kTransposed);
}

TEST_P(ScanTest, ALongSumKeepsGrowing) {
  const Tensor x = Fill(Tensor(device, {1 << 20}), 0.1);
  EXPECT_NEAR(Slice(CumulativeSum(x), 0, -1, INT64_MAX).Item<double>(), 0.1 * (1 << 20), 1);
}

TEST_P(ScanTest, TheGradientOfASumRunsBackwards) {
  const Tensor x = Zeros(device, {3}).RequireGrad();
  CumulativeSum(x).Backward(Tensor::FromVector<float>(device, {1, 10, 100}, {3}));
  EXPECT_EQ(x.grad().ToVector<double>(), (Values{111, 110, 100}));
}

CLEAT_ON_EVERY_DEVICE(ScanTest);

}  // namespace
}  // namespace cleat::test
