#include <algorithm>
#include <cmath>

#include "conformance/images.h"

namespace cleat::test {
namespace {

using enum DType;
using enum Layout;

struct BatchNormCase {
  Shape shape;
  bool training = true;
  DType dtype = kF32;
  ImageLayout layout = {};
  double centre = 0;  // Of the values, which lie within 1 of it.
};

class BatchNormTest : public DeviceTest {
 protected:
  void Check(const BatchNormCase& norm) {
    SCOPED_TRACE(std::string(ToString(norm.dtype)) + ToString(norm.shape) + ", " +
                 ToString(norm.layout.layout));
    const int64_t count = norm.shape.count();
    const int64_t channels = norm.shape[1];
    const int64_t pixels = count / channels / norm.shape[0];
    const auto rows = static_cast<double>(pixels * norm.shape[0]);
    const auto channel_of = [&](int64_t i) { return i / pixels % channels; };
    const DType wide = norm.dtype == kF64 ? kF64 : kF32;
    const Values xs = RandomValues(count, norm.dtype, norm.centre - 1, norm.centre + 1, 1);
    const Values dys = RandomValues(count, norm.dtype, -1, 1, 2);
    const Values weights = RandomValues(channels, wide, -2, 2, 3);
    const Values biases = RandomValues(channels, wide, -1, 1, 4);
    Values running_means = RandomValues(channels, wide, -1, 1, 5);
    Values running_variances = RandomValues(channels, wide, 0.5, 2, 6);

    const auto images = [&](const Values& values = {}) {
      return GuardedImages(device, norm.shape, norm.dtype, norm.layout, values);
    };
    const auto vector = [&](const Values& values = {}) {
      return Guarded(device, {channels}, wide, norm.layout.layout, values);
    };
    const GuardedImages dx = images();
    const Guarded by_weight = vector();
    const Guarded by_bias = vector();
    const Guarded mean_kept = vector(running_means);
    const Guarded variance_kept = vector(running_variances);
    const Tensor y = BatchNorm(images(xs).tensor.RequireGrad(dx.tensor),
                               {vector(weights).tensor.RequireGrad(by_weight.tensor),
                                vector(biases).tensor.RequireGrad(by_bias.tensor), mean_kept.tensor,
                                variance_kept.tensor, norm.training, 0.25, 1e-3});
    y.Backward(images(dys).tensor);

    Values means = running_means;
    Values variances = running_variances;
    if (norm.training) {
      means = variances = Values(channels);
      for (int64_t i = 0; i < count; ++i) means[channel_of(i)] += xs[i] / rows;
      for (int64_t i = 0; i < count; ++i) {
        variances[channel_of(i)] += std::pow(xs[i] - means[channel_of(i)], 2) / rows;
      }
      for (int64_t c = 0; c < channels; ++c) {
        running_means[c] += (means[c] - running_means[c]) / 4;
        running_variances[c] += (variances[c] * rows / (rows - 1) - running_variances[c]) / 4;
      }
    }
    const auto inverse = [&](int64_t i) { return 1 / std::sqrt(variances[channel_of(i)] + 1e-3); };
    const auto normal = [&](int64_t i) { return (xs[i] - means[channel_of(i)]) * inverse(i); };
    Sums sums(channels);
    Sums products(channels);
    for (int64_t i = 0; i < count; ++i) {
      sums.Add(channel_of(i), dys[i]);
      products.Add(channel_of(i), dys[i] * normal(i));
    }
    Values ys;
    Values dxs;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t c = channel_of(i);
      const double lost =
          norm.training ? (sums.values[c] + normal(i) * products.values[c]) / rows : 0;
      ys.push_back(normal(i) * weights[c] + biases[c]);
      dxs.push_back((dys[i] - lost) * weights[c] * inverse(i));
    }

    const double error = 256 * Epsilon(wide);
    EXPECT_TRUE(AreNear(y.ToVector<double>(), ys, Epsilon(norm.dtype), error));
    EXPECT_TRUE(AreNear(dx.Read(), dxs, Epsilon(norm.dtype), error));
    EXPECT_TRUE(AreNear(by_weight.Read(), products, error, wide));
    EXPECT_TRUE(AreNear(by_bias.Read(), sums, error, wide));
    EXPECT_TRUE(AreNear(mean_kept.Read(), running_means, 4 * Epsilon(wide), error));
    EXPECT_TRUE(AreNear(variance_kept.Read(), running_variances, 0, error));
  }
};

TEST_P(BatchNormTest, TakesAnyShape) {
  for (const Shape& shape : {Shape{3, 8, 5, 7},
                             {9, 20, 33, 31},
                             {70, 260, 1, 1},
                             {1, 1, 9, 9},
                             {4, 3, 47, 45},
                             {33, 12},
                             {5, 4, 6}}) {
    Check({shape});
  }
}

TEST_P(BatchNormTest, UsesRunningStatisticsOutsideTraining) {
  Check({{3, 8, 5, 7}, false});
  Check({{1, 8, 1, 1}, false});
}

LABELED_TEST_P(BatchNormTest, TakesAnyLayoutAndType, label::kOtherDrivers) {
  for (const ImageLayout layout : {ImageLayout{kAligned, false}, {kShifted}, {kStrided}}) {
    Check({{3, 8, 5, 7}, true, kF32, layout});
  }
  for (const DType dtype : {kF64, kBF16}) {
    if (Has(dtype)) Check({{3, 8, 25, 27}, true, dtype});
  }
}

// The mean of the squares less the square of the mean would leave no digit of this variance.
LABELED_TEST_P(BatchNormTest, ALargeMeanDoesNotCancel, label::kOtherDrivers) {
  Check({{8, 4, 40, 40}, true, kF32, {}, 3000});
}

TEST_P(BatchNormTest, AChannelOfEqualNumbersBecomesZeros) {
  for (const double value : {12345.678, -0.1, 3e38}) {
    const Tensor y = BatchNorm(Fill(Tensor(device, {5001, 8}), value));
    EXPECT_TRUE(AreNear(y.ToVector<double>(), Values(y.count()))) << value;
  }
}

// So many that the CPU makes its segments longer, not more.
TEST_P(BatchNormTest, TakesAMillionElements) { Check({{2100, 513}, true, kF32, {kShifted}}); }

LABELED_TEST_P(BatchNormTest, NanStaysInItsChannel, label::kOtherDrivers) {
  Values xs = RandomValues(int64_t{8} * 50 * 50, kF32, -1, 1, 1);
  xs[77] = NAN;
  const Tensor y = BatchNorm(GuardedImages(device, {1, 8, 50, 50}, kF32, {}, xs).tensor);
  EXPECT_EQ(Sum(IsNan(y), {0, 2, 3}).ToVector<int>(), std::vector({2500, 0, 0, 0, 0, 0, 0, 0}));
}

// Recorded, the launch that ends the sums also does the math on each channel.
TEST_P(BatchNormTest, FusesWithTheMathOnItsSumsAndKeepsItsBits) {
  const auto immediate = Reopen("deferral: OFF");
  for (const auto& [channels, side] : {std::pair{24, 40}, {7, 40}, {8, 2}}) {
    const auto random = [&](const Shape& shape) { return FillNormal(Tensor(immediate, shape)); };
    const Tensor x = ChannelsLast(random({3, channels, side, side})).RequireGrad();
    const Tensor dy = ChannelsLast(random(x.shape()));
    const Tensor weight = random({channels}).RequireGrad();
    Tensor y;
    const auto step = [&] {
      for (const Tensor* leaf : {&x, &weight}) leaf->ClearGrad();
      y = BatchNorm(x, {.weight = weight});
      y.Backward(dy);
    };
    const auto results = [&] {
      return std::array{y.ToVector<float>(), x.grad().ToVector<float>(),
                        weight.grad().ToVector<float>()};
    };
    step();
    const std::array apart = results();
    Sequence fused(immediate);
    fused.Record(step).Run();
    EXPECT_EQ(results(), apart) << fused.Describe();
    if (IsCpu() || side == 2) continue;
    EXPECT_EQ(std::ranges::count(fused.Describe(), '\n'), 5) << fused.Describe();
  }
}

CLEAT_ON_EVERY_DEVICE(BatchNormTest);

}  // namespace
}  // namespace cleat::test
