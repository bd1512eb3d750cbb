#include <algorithm>
#include <cmath>

#include "conformance/harness.h"

namespace cleat::test {
namespace {

using enum DType;
using enum Layout;

enum class ReduceKind { kSum, kNorm1, kMean, kVariance, kNorm2, kMax, kMin, kArgMax, kArgMin };

Tensor SampleVariance(const Tensor& x, const Axes& axes, const Tensor& out) {
  return Variance(x, axes, /*correction=*/1, out);
}

template <int kOrder>
Tensor NormOf(const Tensor& x, const Axes& axes, const Tensor& out) {
  return Norm(x, axes, kOrder, out);
}

constexpr std::array kFunctions = {Sum, &NormOf<1>, Mean,   SampleVariance, &NormOf<2>,
                                   Max, Min,        ArgMax, ArgMin};

// For each output, its elements in row-major order.
std::vector<Values> Groups(const Values& values, const Shape& shape, const Shape& axes,
                           Shape& kept) {
  Shape collapsed = shape;
  for (const int64_t axis : axes) collapsed[static_cast<int>(axis)] = 1;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (std::count(axes.begin(), axes.end(), axis) == 0) kept.push_back(shape[axis]);
  }
  std::vector<Values> groups(kept.count());
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    groups[BroadcastIndex(i, shape, collapsed)].push_back(values[i]);
  }
  return groups;
}

double ReduceReference(ReduceKind kind, const Values& group) {
  long double sum = 0;
  size_t best = 0;
  const bool largest = kind == ReduceKind::kMax || kind == ReduceKind::kArgMax;
  for (size_t i = 0; i < group.size(); ++i) {
    sum += group[i];
    if (std::isnan(group[best])) continue;
    if (std::isnan(group[i]) || (largest ? group[i] > group[best] : group[i] < group[best]))
      best = i;
  }
  const auto count = static_cast<long double>(group.size());
  long double magnitudes = 0;
  long double squares = 0;
  for (const double value : group) {
    magnitudes += std::fabs(value);
    const long double deviation = value - (kind == ReduceKind::kVariance ? sum / count : 0);
    squares += deviation * deviation;
  }
  if (kind == ReduceKind::kNorm1) return static_cast<double>(magnitudes);
  if (kind == ReduceKind::kNorm2) return static_cast<double>(std::sqrt(squares));
  if (kind == ReduceKind::kVariance)
    return static_cast<double>(squares / std::max(count - 1, 0.0L));
  if (kind == ReduceKind::kSum) return static_cast<double>(sum);
  if (kind == ReduceKind::kMean)
    return static_cast<double>(sum) / static_cast<double>(group.size());
  return kind >= ReduceKind::kArgMax ? static_cast<double>(best) : group[best];
}

class ReduceTest : public DeviceTest {
 protected:
  void Check(ReduceKind kind, DType dtype, const Shape& shape, const Shape& axes, Layout layout,
             Values values = {}) {
    SCOPED_TRACE("kind " + std::to_string(static_cast<int>(kind)) + " of " +
                 std::string(ToString(dtype)) + ToString(shape) + " over " + ToString(axes) + ", " +
                 ToString(layout));
    if (values.empty()) values = RandomValues(shape.count(), dtype, -9, 10, 1);
    Shape kept;
    const std::vector<Values> groups = Groups(values, shape, axes, kept);
    const bool rounds = kind < ReduceKind::kMax;
    const DType of_integers = kind == ReduceKind::kSum ? kI64 : kF32;
    const DType type = kind >= ReduceKind::kArgMax    ? kI64
                       : rounds && !IsFloating(dtype) ? of_integers
                                                      : dtype;
    const Guarded result(device, kept, type, layout);
    kFunctions[static_cast<size_t>(kind)](Guarded(device, shape, dtype, layout, values).tensor,
                                          Axes(axes), result.tensor);
    Values expected;
    for (const Values& group : groups)
      expected.push_back(RoundTo(type, ReduceReference(kind, group)));
    // Sums are trees of short runs, so their error is a few roundings of the sum of magnitudes.
    const double magnitudes =
        10 * (kind == ReduceKind::kSum && !groups.empty() ? std::ssize(groups[0]) : 1);
    const double error = rounds ? 8 * Epsilon(SizeOf(type) == 2 ? kF32 : type) : 0;
    EXPECT_TRUE(AreNear(result.Read(), expected, rounds ? 2 * Epsilon(type) + 4 * error : 0,
                        error * magnitudes));
  }
};

TEST_P(ReduceTest, EveryKindIsRightOnRowsColumnsAndAll) {
  for (int kind = 0; kind < std::ssize(kFunctions); ++kind) {
    for (const Shape& shape :
         {Shape{1, 1}, {128, 10}, {3, 1025}, {257, 65}, {2, 70001}, {70001, 3}, {5, 9000}}) {
      for (const Shape& axes : {Shape{0}, {1}, {0, 1}}) {
        Check(static_cast<ReduceKind>(kind), kF32, shape, axes, kShifted);
      }
    }
  }
}

LABELED_TEST_P(ReduceTest, ReducesAnyAxesOfAnyLayout, label::kOtherDrivers) {
  for (const Layout layout : {kAligned, kTransposed, kStrided}) {
    for (const Shape& axes : {Shape{}, {1}, {0, 2}, {0, 1, 2}}) {
      Check(ReduceKind::kSum, kF32, {5, 67, 9}, axes, layout);
    }
    Check(ReduceKind::kArgMax, kF32, {5, 67, 9}, {0, 2}, layout);
  }
}

TEST_P(ReduceTest, TakesEveryKindOfType) {
  for (const DType dtype : {kF64, kF16, kBF16, kI64, kI32, kU8, kBool}) {
    if (!Has(dtype)) continue;
    for (int kind = 0; kind < std::ssize(kFunctions); ++kind) {
      Check(static_cast<ReduceKind>(kind), dtype, {300, 600},
            {(kind + SizeOf(dtype) / 4) % 2 == 0 ? 0 : 1}, kAligned);
    }
  }
}

LABELED_TEST_P(ReduceTest, EveryLengthHasARightTail, label::kSmallWorkGroups) {
  for (const int64_t middle : {4, 8, 16, 32, 64, 256, 512, 2048, 16384}) {
    for (const int64_t length : {middle - 1, middle, middle + 1}) {
      for (const ReduceKind kind : {ReduceKind::kSum, ReduceKind::kArgMax}) {
        Check(kind, kF32, {3, length}, {1}, kAligned);
        Check(kind, kF32, {length, 36}, {0}, kAligned);
        Check(kind, kF32, {5, length}, {0}, kAligned);
      }
    }
  }
}

LABELED_TEST_P(ReduceTest, VarianceSurvivesALargeMean, label::kOtherDrivers) {
  const Tensor x = Tensor::FromVector<float>(device, {1e6 + 1, 1e6 + 2, 1e6 + 3, 1e6 + 4}, {4});
  EXPECT_EQ(Variance(x).Item<float>(), 1.25);
  // No f32 holds this mean.
  const Tensor close = Tensor::FromVector<float>(device, {1e7, 1e7 + 1, 1e7, 1e7 + 1}, {4});
  EXPECT_EQ(Variance(close).Item<float>(), 0.25);
}

TEST_P(ReduceTest, EqualNumbersDoNotDeviate) {
  for (const double value : {101.3, -3e38}) {
    for (const int axis : {0, 1}) {
      const Tensor x = Fill(Tensor(device, {1001, 35}), value).RequireGrad();
      const Tensor deviations = StandardDeviation(x, axis, /*correction=*/1);
      deviations.Backward(Fill(Tensor(device, deviations.shape()), 1));
      EXPECT_TRUE(AreNear(deviations.ToVector<double>(), Values(deviations.count())));
      EXPECT_TRUE(AreNear(x.grad().ToVector<double>(), Values(x.count())));
    }
  }
}

TEST_P(ReduceTest, NoHalfHoldsTheSquares) {
  for (const double size : {0x1p15, 0x1p-14}) {
    for (const bool takes_norm : {false, true}) {
      const Tensor x = Tensor::FromVector(device, Values{size, -size, 0, 0, 0, 0, 0, 0}, {8}, kF16);
      x.RequireGrad();
      const Tensor y = takes_norm ? Norm(x) : StandardDeviation(x);
      y.Backward();
      const double slope = RoundTo(kF16, takes_norm ? std::sqrt(0.5) : 0.25);
      EXPECT_EQ(y.dtype(), kF16);
      EXPECT_EQ(y.Item<double>(), 2 * slope * size);
      EXPECT_EQ(x.grad().ToVector<double>(), (Values{slope, -slope, 0, 0, 0, 0, 0, 0}));
    }
  }
}

TEST_P(ReduceTest, ArgMaxCountsElementsNotAddresses) {
  const Tensor all = Tensor::FromVector<float>(device, {0, 0, 1, 0, 9, 0, 2, 0}, {8});
  EXPECT_EQ(ArgMax(Tensor::OverBlock(device, all.block(), {3}, kF32, 2, {2})).Item<int>(), 1);
}

LABELED_TEST_P(ReduceTest, NanWinsAndTiesGoToTheFirst, label::kSmallWorkGroups) {
  Values values(size_t{3} * 40000, -INFINITY);
  values[700] = values[30000] = 5;
  values[40000 + 9] = INFINITY;
  values[40000 + 20001] = values[40000 + 39999] = NAN;
  for (int kind = 0; kind < std::ssize(kFunctions); ++kind) {
    for (const Layout layout : {kShifted, kTransposed}) {
      Check(static_cast<ReduceKind>(kind), kF32, {3, 40000}, {1}, layout, values);
    }
  }
}

TEST_P(ReduceTest, EmptyAxesSumToZeroAndHaveNoMaximum) {
  Check(ReduceKind::kSum, kF32, {3, 0}, {1}, kAligned);
  Check(ReduceKind::kMean, kF32, {3, 0}, {1}, kAligned);
  Check(ReduceKind::kMax, kF32, {0, 3}, {1}, kAligned);
  EXPECT_ERROR(InvalidArgument, Max(Tensor(device, {3, 0}), 1), "Max", "empty axis");
}

TEST_P(ReduceTest, AllAndAnyTakeEverythingButZeroAsTrue) {
  const Tensor x = Tensor::FromVector<float>(device, {NAN, -2, 0, 1e-9, 0, -0.0}, {3, 2});
  EXPECT_EQ(All(x, 1).ToVector<bool>(), (std::vector{true, false, false}));
  EXPECT_EQ(Any(x, 1).ToVector<bool>(), (std::vector{true, true, false}));
  EXPECT_TRUE(All(Slice(x, 0, 0, 0)).Item<bool>());
  EXPECT_FALSE(Any(Slice(x, 0, 0, 0)).Item<bool>());
}

LABELED_TEST_P(ReduceTest, OneOutputMayBeReducedInSegments, label::kOtherDrivers) {
  constexpr int64_t kCount = 100'003;
  const Tensor x = Arange(device, 0, kCount, 1, DType::kI32);
  EXPECT_EQ(Sum(x).Item<int64_t>(), kCount * (kCount - 1) / 2);
  EXPECT_EQ(ArgMax(x).Item<int64_t>(), kCount - 1);
}

// So many that the CPU makes its cells larger, not more.
TEST_P(ReduceTest, ReducesAMillionElements) {
  for (const Shape& axes : {Shape{0}, {0, 1}})
    Check(ReduceKind::kSum, kF32, {9001, 130}, axes, kShifted);
}

TEST_P(ReduceTest, ALongSumOfOnesIsExact) {
  const Tensor one = Fill(Tensor(device, {}), 1);
  const Tensor ones = Tensor::OverBlock(device, one.block(), {1 << 26}, kF32, 0, {0});
  EXPECT_EQ(Sum(ones).Item<float>(), 0x1p26F);
  EXPECT_EQ(Sum(Fill(Tensor(device, {1 << 26}), 1)).Item<float>(), 0x1p26F);
}

CLEAT_ON_EVERY_DEVICE(ReduceTest);

}  // namespace
}  // namespace cleat::test
