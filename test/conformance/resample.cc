#include <algorithm>
#include <cmath>

#include "conformance/harness.h"

namespace cleat::test {
namespace {

using enum DType;
using enum Layout;

using ops::Resampling;

// The matrix [outputs, inputs] of one axis.
Values WeightsOfAxis(const ops::ResampleOptions& options, double scale, int inputs, int outputs) {
  Values weights(static_cast<size_t>(inputs) * outputs);
  const double step = options.aligns_corners ? (inputs - 1.0) / std::max(outputs - 1, 1)
                      : scale > 0            ? 1 / scale
                                             : 1.0 * inputs / outputs;
  for (int j = 0; j < outputs; ++j) {
    const auto add = [&](double input, double weight) {
      weights[j * inputs + std::clamp(static_cast<int>(input), 0, inputs - 1)] += weight;
    };
    const double centre = options.aligns_corners ? j * step : (j + 0.5) * step - 0.5;
    const double below = std::floor(centre);
    const double rest = centre - below;
    if (options.kind == Resampling::kNearest) add(j * step, 1);
    if (options.kind == Resampling::kNearestExact) add(centre + 0.5, 1);
    if (options.kind == Resampling::kLinear) add(below, 1 - rest), add(below + 1, rest);
    for (int tap = -1; options.kind == Resampling::kCubic && tap <= 2; ++tap) {
      const double d = std::fabs(tap - rest);
      add(below + tap,
          d <= 1 ? 1.25 * d * d * d - 2.25 * d * d + 1 : -0.75 * (d - 1) * (d - 2) * (d - 2));
    }
    const int begin = j * inputs / outputs;
    const int end = ((j + 1) * inputs + outputs - 1) / outputs;
    for (int i = begin; options.kind == Resampling::kMean && i < end; ++i)
      add(i, 1.0 / (end - begin));
  }
  return weights;
}

class ResampleTest : public DeviceTest {
 protected:
  void Check(const ops::ResampleOptions& options, std::array<int, 2> from, std::array<int, 2> to,
             bool is_channels_last = false) {
    SCOPED_TRACE(std::to_string(static_cast<int>(options.kind)) +
                 ToString(Shape{from[0], from[1], to[0], to[1]}));
    constexpr int kPlanes = 8;
    const auto images = [&](std::array<int, 2> size, const Values& values = {}) {
      Tensor tensor = is_channels_last
                          ? Permute(Tensor(device, {2, size[0], size[1], 4}), {0, 3, 1, 2})
                          : Guarded(device, {2, 4, size[0], size[1]}, kF32, kShifted).tensor;
      return values.empty()
                 ? tensor
                 : Copy(tensor, Tensor::FromVector(device, values, tensor.shape(), kF32));
    };
    const int inputs = from[0] * from[1];
    const int outputs = to[0] * to[1];
    const Values x = RandomValues(int64_t{kPlanes} * inputs, kF32, -1, 1, 1);
    const Values dy = RandomValues(int64_t{kPlanes} * outputs, kF32, -1, 1, 2);
    const Tensor y = images(to);
    const Tensor dx = images(from);
    ops::Resample(device, images(from, x).view(), y.view(), options);
    ops::ResampleBackward(device, images(to, dy).view(), dx.view(), options);

    const auto along = [&](int axis) {
      return WeightsOfAxis(options, options.scales.empty() ? 0 : options.scales[axis], from[axis],
                           to[axis]);
    };
    const Values down = along(0);
    const Values across = along(1);
    Values want_y(dy.size());
    Values want_dx(x.size());
    for (int j = 0; j < kPlanes * outputs; ++j) {
      for (int i = 0; i < inputs; ++i) {
        const double weight = down[j % outputs / to[1] * from[0] + i / from[1]] *
                              across[j % to[1] * from[1] + i % from[1]];
        want_y[j] += weight * x[j / outputs * inputs + i];
        want_dx[j / outputs * inputs + i] += weight * dy[j];
      }
    }
    EXPECT_TRUE(AreNear(y.ToVector<double>(), want_y, 0, 3e-5));
    EXPECT_TRUE(AreNear(dx.ToVector<double>(), want_dx, 0, 1e-4));
  }
};

TEST_P(ResampleTest, GrowsAndShrinksByEveryKind) {
  for (const Resampling kind : {Resampling::kNearest, Resampling::kNearestExact,
                                Resampling::kLinear, Resampling::kCubic, Resampling::kMean}) {
    Check({kind}, {5, 19}, {16, 8});
    Check({kind}, {3, 7}, {32, 2});
  }
}

LABELED_TEST_P(ResampleTest, TakesCornersScalesAndChannelsLast, label::kOtherDrivers) {
  Check({.kind = Resampling::kLinear, .aligns_corners = true}, {5, 19}, {16, 8});
  Check({.kind = Resampling::kLinear, .aligns_corners = true}, {1, 4}, {3, 1});
  // Most of these outputs lie past the last input.
  Check({.kind = Resampling::kLinear, .scales = {1.5, 0.7}}, {5, 19}, {30, 8});
  Check({Resampling::kLinear}, {5, 19}, {16, 8}, /*is_channels_last=*/true);
  Check({Resampling::kLinear}, {5, 19}, {5, 19});
}

CLEAT_ON_EVERY_DEVICE(ResampleTest);

}  // namespace
}  // namespace cleat::test
