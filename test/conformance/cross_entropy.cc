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
    EXPECT_TRUE(AreNear(gradient.Read(), expected, error + Epsilon(dtype),
                        error * share / 8 + (dtype == kF16 ? 0x1p-24 : 0)));
  }
};

LABELED_TEST_P(CrossEntropyTest, LossAndGradientAreRightForEverySize, label::kSmallWorkGroups) {
  for (const int64_t classes : {1, 2, 10, 33, 257, 5003}) {
    for (const int64_t rows : {1, 37}) Check(kF32, kI64, rows, classes, kShifted);
  }
  Check(kF32, kI64, 9001, 10, kAligned);
}

TEST_P(CrossEntropyTest, TakesVocabulariesThatFitInRegistersAndLargerOnes) {
  for (const int64_t classes : {64, 50257, 50304, 128256}) {
    for (const DType dtype : {kF32, kBF16}) Check(dtype, kI64, 3, classes, kAligned);
  }
}

LABELED_TEST_P(CrossEntropyTest, TakesEveryTypeAndLayout, label::kOtherDrivers) {
  Check(kBF16, kU8, 128, 10, kAligned);
  Check(kF16, kI64, 12, 10, kPitched);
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

LABELED_TEST_P(CrossEntropyTest, WeighsRowsAndSkipsTheIgnoredLabel, label::kOtherDrivers) {
  // Softmaxes of {1/4, 3/4}, anything, and {1/2, 1/2}.
  const Values logits = {0, std::log(3.0), NAN, 5, 2, 2};
  const Tensor labels = Tensor::FromVector<int64_t>(device, {0, -100, 1}, {3});
  const Tensor weights = Guarded(device, {3}, kF32, kStrided, {3, 50, 1}).tensor;
  const double first = std::log(4.0), last = std::log(2.0);
  const auto check = [&](const LossOptions& options, const Values& loss, double a, double b) {
    const Tensor x = Tensor::FromVector(device, logits, {3, 2}, kF32).RequireGrad();
    const Tensor result = CrossEntropy(x, labels, options, -100);
    (Sum(result) * 2).Backward();
    EXPECT_TRUE(AreNear(result.ToVector<double>(), loss, 1e-6));
    EXPECT_TRUE(AreNear(x.grad().ToVector<double>(), {-1.5 * a, 1.5 * a, 0, 0, b, -b}, 1e-6));
  };
  check({}, {(first + last) / 2}, 0.5, 0.5);
  check({weights}, {(3 * first + last) / 4}, 0.75, 0.25);
  check({weights, Reduction::kSum}, {3 * first + last}, 3, 1);
  check({.reduction = Reduction::kNone}, {first, 0, last}, 1, 1);

  const Tensor x = Zeros(device, {1, 2}).RequireGrad();
  const Tensor none = CrossEntropy(x, Zeros(device, {1}, kI64), {}, 0);
  none.Backward();
  EXPECT_TRUE(std::isnan(none.Item<float>()));  // The mean of no rows.
  EXPECT_EQ(x.grad().ToVector<double>(), (Values{0, 0}));
}

TEST_P(CrossEntropyTest, ScalingTheLossRescuesSlopesTooSmallForF16) {
  const Tensor x = Zeros(device, {1, 4}, kF16).RequireGrad();
  const LossOptions faint{Fill(Tensor(device, {}), 0x1p-30), Reduction::kSum};
  (CrossEntropy(x, Zeros(device, {1}, kI64), faint) * 0x1p30).Backward();
  EXPECT_EQ(x.grad().ToVector<double>(), (Values{-0.75, 0.25, 0.25, 0.25}));
}

LABELED_TEST_P(CrossEntropyTest, ALabelOutOfRangeIsThrownByTheNextRead, label::kOtherDrivers) {
  const Tensor logits = Zeros(device, {3, 4}).RequireGrad();
  for (const int64_t label : {int64_t{4}, int64_t{-1}, int64_t{1} << 40}) {
    const Tensor loss =
        CrossEntropy(logits, Tensor::FromVector<int64_t>(device, {0, label, 1}, {3}));
    EXPECT_ERROR(InvalidArgument, loss.Item<float>(), "[0, 4)", "got " + std::to_string(label),
                 "row 1");
    EXPECT_TRUE(std::isnan(loss.Item<float>()));  // Reported once, and the device goes on.
    loss.Backward();
    EXPECT_EQ(Slice(logits.grad(), 0, 1, 2).ToVector<double>(), Values(4, 0));
  }
}

CLEAT_ON_EVERY_DEVICE(CrossEntropyTest);

}  // namespace
}  // namespace cleat::test
