#include <algorithm>
#include <cmath>

#include "conformance/harness.h"

namespace cleat::test {
namespace {

using enum DType;
using enum Layout;

enum class Fold { kSum, kMean, kMax, kMin, kArgMax, kArgMin };
constexpr std::array kFunctions = {Sum, Mean, Max, Min, ArgMax, ArgMin};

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

double Reference(Fold fold, const Values& group) {
  long double sum = 0;
  size_t best = 0;
  const bool largest = fold == Fold::kMax || fold == Fold::kArgMax;
  for (size_t i = 0; i < group.size(); ++i) {
    sum += group[i];
    if (std::isnan(group[best])) continue;
    if (std::isnan(group[i]) || (largest ? group[i] > group[best] : group[i] < group[best]))
      best = i;
  }
  if (fold == Fold::kSum) return static_cast<double>(sum);
  if (fold == Fold::kMean) return static_cast<double>(sum) / static_cast<double>(group.size());
  return fold >= Fold::kArgMax ? static_cast<double>(best) : group[best];
}

class ReduceTest : public DeviceTest {
 protected:
  void Check(Fold fold, DType dtype, const Shape& shape, const Shape& axes, Layout layout,
             Values values = {}) {
    SCOPED_TRACE("fold " + std::to_string(static_cast<int>(fold)) + " of " +
                 std::string(ToString(dtype)) + ToString(shape) + " over " + ToString(axes) + ", " +
                 ToString(layout));
    if (values.empty()) values = RandomValues(shape.count(), dtype, -9, 10, 1);
    Shape kept;
    const std::vector<Values> groups = Groups(values, shape, axes, kept);
    const Guarded result(device, kept, fold >= Fold::kArgMax ? kI64 : dtype, layout);
    kFunctions[static_cast<size_t>(fold)](Guarded(device, shape, dtype, layout, values).tensor,
                                          Axes(axes), result.tensor);
    Values expected;
    for (const Values& group : groups) expected.push_back(Reference(fold, group));
    // Sums are trees of short runs, so their error is a few roundings of the sum of magnitudes.
    const double magnitudes =
        10 * (fold == Fold::kSum && !groups.empty() ? std::ssize(groups[0]) : 1);
    const double absolute = 8 * Epsilon(SizeOf(dtype) == 2 ? kF32 : dtype) * magnitudes;
    const bool rounds = fold <= Fold::kMean;
    EXPECT_TRUE(
        AreNear(result.Read(), expected, rounds ? 2 * Epsilon(dtype) : 0, rounds ? absolute : 0));
  }
};

TEST_P(ReduceTest, EveryFoldIsRightOnRowsColumnsAndAll) {
  for (int fold = 0; fold < std::ssize(kFunctions); ++fold) {
    for (const Shape& shape :
         {Shape{1, 1}, {128, 10}, {3, 1025}, {257, 65}, {2, 70001}, {70001, 3}, {5, 9000}}) {
      for (const Shape& axes : {Shape{0}, {1}, {0, 1}}) {
        Check(static_cast<Fold>(fold), kF32, shape, axes, kShifted);
      }
    }
  }
}

TEST_P(ReduceTest, FoldsAnyAxesOfAnyLayout) {
  for (const Layout layout : {kAligned, kTransposed, kStrided}) {
    for (const Shape& axes : {Shape{}, {1}, {0, 2}, {0, 1, 2}}) {
      Check(Fold::kSum, kF32, {5, 67, 9}, axes, layout);
    }
    Check(Fold::kArgMax, kF32, {5, 67, 9}, {0, 2}, layout);
  }
}

TEST_P(ReduceTest, TakesEveryKindOfType) {
  for (const DType dtype : {kF64, kBF16, kI32}) {
    if (!Has(dtype)) continue;
    for (const Fold fold : {Fold::kSum, Fold::kArgMin}) {
      for (const int axis : {0, 1}) Check(fold, dtype, {300, 600}, {axis}, kAligned);
    }
  }
}

TEST_P(ReduceTest, NanWinsAndTiesGoToTheFirst) {
  Values values(size_t{3} * 40000, -INFINITY);
  values[700] = values[30000] = 5;
  values[40000 + 9] = INFINITY;
  values[40000 + 20001] = values[40000 + 39999] = NAN;
  for (int fold = 0; fold < std::ssize(kFunctions); ++fold) {
    for (const Layout layout : {kShifted, kTransposed}) {
      Check(static_cast<Fold>(fold), kF32, {3, 40000}, {1}, layout, values);
    }
  }
}

TEST_P(ReduceTest, EmptyAxesSumToZeroAndHaveNoMaximum) {
  Check(Fold::kSum, kF32, {3, 0}, {1}, kAligned);
  Check(Fold::kMean, kF32, {3, 0}, {1}, kAligned);
  Check(Fold::kMax, kF32, {0, 3}, {1}, kAligned);
  EXPECT_ERROR(InvalidArgument, Max(Tensor(device, {3, 0}), 1), "Max", "empty axis");
}

TEST_P(ReduceTest, ALongSumOfOnesIsExact) {
  const Tensor one = Fill(Tensor(device, {}), 1);
  const Tensor ones = Tensor::OverBlock(device, one.block(), {1 << 26}, kF32, 0, {0});
  EXPECT_EQ(Sum(ones).Item<float>(), 0x1p26F);
}

CLEAT_ON_EVERY_DEVICE(ReduceTest);

}  // namespace
}  // namespace cleat::test
