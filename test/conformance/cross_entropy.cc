#include <algorithm>
#include <cmath>

#include "conformance/harness.h"

namespace cleat::test {
namespace {

using enum DType;
using enum Layout;

class CrossEntropyTest : public DeviceTest {
 protected:
  void Check(DType dtype, DType label_type, int64_t rows, int64_t classes, Layout layout,
             double low = -4, double high = 4) {
    SCOPED_TRACE(std::string(ToString(dtype)) + ToString(Shape{rows, classes}) + ", " +
                 ToString(layout));
    const Values logits = RandomValues(rows * classes, dtype, low, high, 1);
    const Values labels = RandomValues(rows, label_type, 0, static_cast<double>(classes), 2);
    const Guarded gradient(device, {rows, classes}, dtype, layout);
    const Tensor x = Guarded(device, {rows, classes}, dtype, layout, logits).tensor;
    const Tensor loss = CrossEntropy(x.RequireGrad(gradient.tensor),
                                     Guarded(device, {rows}, label_type, layout, labels).tensor);
    loss.Backward();

    const double share = 1 / static_cast<double>(rows);
    double expected_loss = 0;
    Values expected(logits.size());
    for (int64_t r = 0; r < rows; ++r) {
      const double* row = &logits[r * classes];
      const auto label = static_cast<int64_t>(labels[r]);
      double sum = 0;
      for (int64_t c = 0; c < classes; ++c) sum += std::exp(row[c] - high);
      expected_loss += (std::log(sum) + (high - row[label])) * share;
      for (int64_t c = 0; c < classes; ++c) {
        expected[r * classes + c] = (std::exp(row[c] - high) / sum - (c == label ? 1 : 0)) * share;
      }
    }
    // The shift, exp, a tree of additions, and the quotient or logarithm.
    const double error = 64 * Epsilon(dtype == kF64 ? kF64 : kF32);
    EXPECT_NEAR(loss.Item<double>(), expected_loss, error * (1 + expected_loss));
    EXPECT_TRUE(AreNear(gradient.Read(), expected, error + Epsilon(dtype), error * share / 8));
  }
};

TEST_P(CrossEntropyTest, LossAndGradientAreRightForEverySize) {
  for (const int64_t classes : {1, 2, 10, 33, 257, 5003}) {
    for (const int64_t rows : {1, 37}) Check(kF32, kI64, rows, classes, kShifted);
  }
  Check(kF32, kI64, 9001, 10, kAligned);
}

TEST_P(CrossEntropyTest, TakesEveryTypeAndLayout) {
  Check(kBF16, kU8, 128, 10, kAligned);
  Check(kF32, kI32, 19, 21, kStrided);
  if (Has(kF64)) Check(kF64, kI64, 19, 21, kTransposed);
}

TEST_P(CrossEntropyTest, LargeLogitsStayAccurate) {
  Check(kF32, kI64, 5, 257, kAligned, 990, 1000);
  Check(kF32, kI64, 5, 257, kAligned, -1000, -990);
}

TEST_P(CrossEntropyTest, MaskedClassesCountForNothingAndNanPropagates) {
  const Tensor label = Tensor::FromVector<int64_t>(device, {0}, {1});
  const auto loss_of = [&](const std::vector<float>& row) {
    return CrossEntropy(Tensor::FromVector(device, row, {1, 3}), label).Item<float>();
  };
  EXPECT_FLOAT_EQ(loss_of({1, -INFINITY, 1}), std::log(2.0F));
  EXPECT_TRUE(std::isnan(loss_of({1, NAN, 1})));
}

TEST_P(CrossEntropyTest, ALabelOutOfRangeIsThrownByTheNextRead) {
  const Tensor logits = Zeros(device, {3, 4});
  for (const int64_t label : {int64_t{4}, int64_t{-1}, int64_t{1} << 40}) {
    const Tensor loss =
        CrossEntropy(logits, Tensor::FromVector<int64_t>(device, {0, label, 1}, {3}));
    EXPECT_ERROR(InvalidArgument, loss.Item<float>(), "[0, 4)", "got " + std::to_string(label),
                 "row 1");
    EXPECT_TRUE(std::isnan(loss.Item<float>()));  // Reported once, and the device goes on.
  }
}

CLEAT_ON_EVERY_DEVICE(CrossEntropyTest);

}  // namespace
}  // namespace cleat::test
