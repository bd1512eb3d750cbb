#include <cmath>

#include "conformance/harness.h"

namespace cleat::test {
namespace {

using enum DType;
using enum Layout;
using LossTest = DeviceTest;

LABELED_TEST_P(LossTest, EachIsRightWithAndWithoutWeights, label::kOtherDrivers) {
  constexpr int64_t kRows = 33, kColumns = 17, kCount = kRows * kColumns;
  for (const DType dtype : {kF64, kF32, kF16, kBF16}) {
    if (!Has(dtype)) continue;
    const Values x = RandomValues(kCount, dtype, -8, 8, 1);
    const Values targets = RandomValues(kCount, dtype, 0, 1, 2);
    const Values weights = RandomValues(kRows, kF32, 0, 3, 3);
    const Tensor a = Guarded(device, {kRows, kColumns}, dtype, kPitched, x).tensor;
    const Tensor b = Guarded(device, {kRows, kColumns}, dtype, kTransposed, targets).tensor;
    for (const bool is_weighted : {false, true}) {
      const Tensor w =
          is_weighted ? Guarded(device, {kRows}, kF32, kStrided, weights).tensor : Tensor();
      Values errors;
      long double total = 0, squared = 0, entropy = 0, l1 = 0, l2 = 0;
      for (int64_t i = 0; i < kCount; ++i) {
        const long double weight = is_weighted ? weights[i / kColumns] : 1;
        const long double p = 1 / (1 + std::exp(-1.0L * x[i]));
        errors.push_back(static_cast<double>(weight * std::pow(x[i] - targets[i], 2)));
        total += weight;
        squared += errors.back();
        entropy -= weight * (targets[i] * std::log(p) + (1 - targets[i]) * std::log(1 - p));
        l1 += weight * std::fabs(x[i]);
        l2 += weight * x[i] * x[i];
      }
      const auto check = [&](const Tensor& loss, const Values& expected) {
        EXPECT_EQ(loss.dtype(), dtype == kF64 ? kF64 : kF32);
        EXPECT_TRUE(AreNear(loss.ToVector<double>(), expected, 32 * Epsilon(loss.dtype())))
            << ToString(dtype);
      };
      const auto one = [](long double value) { return Values{static_cast<double>(value)}; };
      check(SquaredError(a, b, {w}), one(squared / total));
      check(SquaredError(a, b, {w, Reduction::kSum}), one(squared));
      check(SquaredError(a, b, {w, Reduction::kNone}), errors);
      check(SigmoidCrossEntropy(a, b, {w}), one(entropy / kCount));
      check(L1Penalty(a, w), one(l1));
      check(L2Penalty(a, w), one(l2));
    }
  }
}

TEST_P(LossTest, SigmoidCrossEntropyTakesExtremeLogits) {
  const Tensor logits = Tensor::FromVector<float>(device, {1e30F, -1e30F, 200, 30, NAN}, {5});
  const Tensor targets = Tensor::FromVector<float>(device, {1, 0, 0, 1, 1}, {5});
  const Tensor losses = SigmoidCrossEntropy(logits, targets, {.reduction = Reduction::kNone});
  EXPECT_TRUE(AreNear(losses.ToVector<double>(), {0, 0, 200, std::exp(-30.0), NAN}, 1e-6));
}

TEST_P(LossTest, AMeanOverLabelsSkipsIgnoredRows) {
  const Tensor labels = Tensor::FromVector<int32_t>(device, {1, -100, 0}, {3});
  const Values shares = {0.75, 0.25, 0.5, 0.5, 0.125, 0.875};
  for (const bool takes_logits : {true, false}) {
    const auto loss_of = [&](const Tensor& x, const Tensor& wanted) {
      return takes_logits ? CrossEntropy(x, wanted, {}, -100)
                          : NegativeLogLikelihood(LogSoftmax(x), wanted, {}, -100);
    };
    const Tensor x = Log(Tensor::FromVector(device, shares, {3, 2}, kF32)).RequireGrad();
    const Tensor loss = loss_of(x, labels);
    loss.Backward();
    EXPECT_NEAR(loss.Item<double>(), std::log(32) / 2, 1e-6);
    EXPECT_TRUE(AreNear(x.grad().ToVector<double>(), {0.375, -0.375, 0, 0, -0.4375, 0.4375}, 1e-6));
    EXPECT_TRUE(std::isnan(loss_of(x, labels * 0 - 100).Item<float>()));
    EXPECT_ERROR(OutOfRange, loss_of(x, labels * -1).Item<float>(), "must be in");
    EXPECT_TRUE(std::isnan(loss_of(Zeros(device, {0, 2}), Slice(labels, 0, 0, 0)).Item<float>()));

    // Enough rows for several threads, of which only the first have any to count.
    const Tensor many = Fill(Tensor(device, {100'001}, DType::kI32), -100);
    Fill(Slice(many, 0, 0, 3), 1);
    EXPECT_NEAR(loss_of(Zeros(device, {100'001, 2}), many).Item<double>(), std::log(2), 1e-6);
  }
}

CLEAT_ON_EVERY_DEVICE(LossTest);

}  // namespace
}  // namespace cleat::test
