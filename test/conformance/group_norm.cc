#include <cmath>

#include "conformance/harness.h"

namespace cleat::test {
namespace {

using enum DType;
using enum Layout;

using GroupNormTest = DeviceTest;

TEST_P(GroupNormTest, FollowsItsDefinitionInBothDirections) {
  constexpr int64_t kGroups = 3, kChannels = 12, kPixels = 35,
                    kSize = kChannels / kGroups * kPixels;
  const Shape shape{2, kChannels, 5, 7};
  const Values x = RandomValues(shape.count(), kF32, 99, 101, 1);  // A mean that is far from 0.
  const Values dy = RandomValues(shape.count(), kF32, -1, 1, 2);
  const Values weight = RandomValues(kChannels, kF32, -2, 2, 3);
  const Values bias = RandomValues(kChannels, kF32, -2, 2, 4);
  Values y(x.size()), dx(x.size()), dweight(kChannels), dbias(kChannels);
  for (int64_t first = 0; first < shape.count(); first += kSize) {
    const auto mean_of = [&](const auto& term) {
      double sum = 0;
      for (int64_t i = first; i < first + kSize; ++i) sum += term(i);
      return sum / kSize;
    };
    const double mean = mean_of([&](int64_t i) { return x[i]; });
    const double rstd =
        1 / std::sqrt(mean_of([&](int64_t i) { return std::pow(x[i] - mean, 2); }) + 1e-5);
    const auto normal = [&](int64_t i) { return (x[i] - mean) * rstd; };
    const auto slope = [&](int64_t i) { return dy[i] * weight[i / kPixels % kChannels]; };
    const double by_mean = mean_of(slope);
    const double by_variance = mean_of([&](int64_t i) { return slope(i) * normal(i); });
    for (int64_t i = first; i < first + kSize; ++i) {
      const int64_t channel = i / kPixels % kChannels;
      y[i] = normal(i) * weight[channel] + bias[channel];
      dx[i] = rstd * (slope(i) - by_mean - normal(i) * by_variance);
      dweight[channel] += dy[i] * normal(i);
      dbias[channel] += dy[i];
    }
  }

  for (const bool is_channels_last : {false, true}) {
    const auto images = [&] {
      return is_channels_last ? Permute(Tensor(device, {2, 5, 7, kChannels}), {0, 3, 1, 2})
                              : Tensor(device, shape);
    };
    const auto filled = [&](const Tensor& to, const Values& values) {
      return Copy(to, Tensor::FromVector(device, values, to.shape(), kF32));
    };
    const Tensor input = filled(images(), x), result = images(), gradient = images();
    const Tensor w = filled(Tensor(device, {kChannels}), weight);
    const Tensor mean(device, {2, kGroups}), rstd(device, {2, kGroups}), dw(device, {kChannels}),
        db(device, {kChannels});
    ops::GroupNorm(device, {input.view(), w.view(), filled(db, bias).view()},
                   {result.view(), mean.view(), rstd.view()}, kGroups);
    ops::GroupNormBackward(
        device, {filled(images(), dy).view(), input.view(), w.view(), mean.view(), rstd.view()},
        {gradient.view(), dw.view(), db.view()}, kGroups);
    EXPECT_TRUE(AreNear(result.ToVector<double>(), y, 0, 1e-4));
    EXPECT_TRUE(AreNear(gradient.ToVector<double>(), dx, 0, 1e-4));
    EXPECT_TRUE(AreNear(dw.ToVector<double>(), dweight, 0, 1e-3));
    EXPECT_TRUE(AreNear(db.ToVector<double>(), dbias, 0, 1e-4));
  }
}

CLEAT_ON_EVERY_DEVICE(GroupNormTest);

}  // namespace
}  // namespace cleat::test
