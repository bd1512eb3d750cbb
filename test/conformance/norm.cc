#include <cmath>

#include "conformance/images.h"

namespace cleat::test {
namespace {

using enum DType;
using enum Layout;

struct NormCase {
  Shape shape;
  bool centres = true;
  DType dtype = kF32;
  Layout layout = kAligned;
  bool has_parameters = true;
  double centre = 0;  // Of the values, which lie within 1 of it.
};

constexpr double kNormEpsilon = 1e-3;

struct Expected {
  Expected(const NormCase& norm, const Values& xs, const Values& dys, const Values& weights,
           const Values& biases)
      : by_weight(std::ssize(weights)), by_bias(std::ssize(weights)) {
    const auto length = static_cast<double>(weights.size());
    for (size_t first = 0; first < xs.size(); first += weights.size()) {
      const auto mean_of = [&](const auto& term) {
        double sum = 0;
        for (size_t c = 0; c < weights.size(); ++c) sum += term(c);
        return sum / length;
      };
      const double mean = norm.centres ? mean_of([&](size_t c) { return xs[first + c]; }) : 0;
      const double deviation = std::sqrt(
          kNormEpsilon + mean_of([&](size_t c) { return std::pow(xs[first + c] - mean, 2); }));
      const auto normal = [&](size_t c) { return (xs[first + c] - mean) / deviation; };
      const auto slope = [&](size_t c) { return dys[first + c] * weights[c]; };
      const double by_mean = norm.centres ? mean_of(slope) : 0;
      const double by_variance = mean_of([&](size_t c) { return slope(c) * normal(c); });
      for (size_t c = 0; c < weights.size(); ++c) {
        y.push_back(normal(c) * weights[c] + biases[c]);
        dx.push_back((slope(c) - by_mean - normal(c) * by_variance) / deviation);
        by_weight.Add(static_cast<int64_t>(c), dys[first + c] * normal(c));
        // The mean's rounding stays, however near to it an element is.
        by_weight.magnitudes[c] += std::abs(dys[first + c]) / 64;
        by_bias.Add(static_cast<int64_t>(c), dys[first + c]);
      }
    }
  }

  Values y;
  Values dx;
  Sums by_weight;
  Sums by_bias;
};

class NormTest : public DeviceTest {
 protected:
  void Check(const NormCase& norm) {
    SCOPED_TRACE(std::string(ToString(norm.dtype)) + ToString(norm.shape) + ", " +
                 ToString(norm.layout));
    const int64_t count = norm.shape.count();
    const int64_t length = norm.shape[norm.shape.rank() - 1];
    const DType wide = norm.dtype == kF64 ? kF64 : kF32;
    const Values xs = RandomValues(count, norm.dtype, norm.centre - 1, norm.centre + 1, 1);
    const Values dys = RandomValues(count, norm.dtype, -1, 1, 2);
    const Values weights =
        norm.has_parameters ? RandomValues(length, wide, -2, 2, 3) : Values(length, 1);
    const Values biases =
        norm.has_parameters ? RandomValues(length, wide, -1, 1, 4) : Values(length);
    const auto rows = [&](const Values& values = {}) {
      return Guarded(device, norm.shape, norm.dtype, norm.layout, values);
    };
    const auto vector = [&](const Values& values = {}) {
      return Guarded(device, {length}, wide, norm.layout, values);
    };
    const Guarded dx = rows();
    const Guarded by_weight = vector();
    const Guarded by_bias = vector();
    NormOptions options{.epsilon = kNormEpsilon};
    if (norm.has_parameters) {
      options.weight = vector(weights).tensor.RequireGrad(by_weight.tensor);
      options.bias = vector(biases).tensor.RequireGrad(by_bias.tensor);
    }
    const Tensor y =
        (norm.centres ? LayerNorm : RmsNorm)(rows(xs).tensor.RequireGrad(dx.tensor), options);
    y.Backward(rows(dys).tensor);

    const Expected expected(norm, xs, dys, weights, biases);
    // Short rows can have a small deviation.
    double error = (length < 8 ? 8192 : 256) * Epsilon(wide);
    EXPECT_TRUE(AreNear(y.ToVector<double>(), expected.y, Epsilon(norm.dtype), error));
    error += 16 * norm.centre * Epsilon(wide);  // Backward has the mean only as it was rounded.
    EXPECT_TRUE(AreNear(dx.Read(), expected.dx, Epsilon(norm.dtype), error));
    if (!norm.has_parameters) return;
    EXPECT_TRUE(AreNear(by_weight.Read(), expected.by_weight, error, wide));
    EXPECT_TRUE(AreNear(by_bias.Read(), expected.by_bias, error, wide));
  }
};

TEST_P(NormTest, TakesAnyShape) {
  for (const Shape& shape : {Shape{3, 37, 768}, {301, 4}, {70, 33}, {1000}, {9, 1}, {2, 20004}}) {
    Check({shape});
  }
  for (const int64_t rows : {32, 33}) Check({{rows, 1025}, true, kF32, kShifted});
}

// So many that a team takes several, and the last ones run out.
TEST_P(NormTest, TakesManyRows) {
  const int64_t units = device->info().type == "GPU" ? 100 : 1;
  Check({{83 * units, 200}});
  Check({{7 * units, 4500}, false});
  Check({{7 * units, 8200}});
}

LABELED_TEST_P(NormTest, RmsNormLeavesTheMean, label::kOtherDrivers, label::kSmallWorkGroups) {
  Check({{35, 96}, false});
  Check({{35, 96}, false, kF32, kPitched, /*has_parameters=*/false});
}

LABELED_TEST_P(NormTest, TakesAnyLayoutAndType, label::kOtherDrivers) {
  for (const Layout layout : {kShifted, kPitched, kTransposed, kStrided}) {
    Check({{19, 44}, true, kF32, layout});
  }
  for (const DType dtype : {kF64, kBF16}) {
    if (Has(dtype)) Check({{19, 200}, true, dtype});
  }
}

TEST_P(NormTest, ALargeMeanDoesNotCancel) { Check({{8, 768}, true, kF32, kAligned, true, 3000}); }

TEST_P(NormTest, ARowOfEqualNumbersBecomesZeros) {
  for (const double value : {12345.678, -0.1, 3e38}) {
    for (const int64_t length : {7, 1000, 5001}) {
      const Tensor y = LayerNorm(Fill(Tensor(device, {3, length}), value));
      EXPECT_TRUE(AreNear(y.ToVector<double>(), Values(3 * length))) << value << ", " << length;
    }
  }
}

LABELED_TEST_P(NormTest, NanStaysInItsRow, label::kOtherDrivers) {
  Values xs = RandomValues(120, kF32, -1, 1, 1);
  xs[77] = NAN;
  const Tensor y = LayerNorm(Tensor::FromVector(device, xs, {3, 40}, kF32));
  EXPECT_EQ(Sum(IsNan(y), 1).ToVector<int>(), std::vector({0, 40, 0}));
}

TEST_P(NormTest, ResidualSumsFuseInBothDirectionsAndKeepTheirBits) {
  for (const Layout layout : {kAligned, kShifted}) {
    const auto random = [&](DType dtype, uint64_t seed) {
      return Guarded(device, {2, 21, 72}, dtype, layout, RandomValues(3024, dtype, -1, 1, seed))
          .tensor;
    };
    const Tensor stream = random(kF32, 1).RequireGrad();
    const Tensor branch = random(kF32, 2);
    const Tensor dy = random(kF32, 3);
    Tensor y;
    const auto step = [&] {
      stream.ClearGrad();
      const Tensor sum = stream + branch;
      y = LayerNorm(sum) + sum;
      y.Backward(dy);
    };
    step();
    const std::array apart = {y.ToVector<double>(), stream.grad().ToVector<double>()};
    Sequence fused(device);
    fused.Record(step).Run();
    EXPECT_EQ((std::array{y.ToVector<double>(), stream.grad().ToVector<double>()}), apart);
    EXPECT_TRUE(MessageHas(fused.Describe(), {"Add+LayerNorm", "LayerNormBackward+Add"}));
  }
}

CLEAT_ON_EVERY_DEVICE(NormTest);

}  // namespace
}  // namespace cleat::test
