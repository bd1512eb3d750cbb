#include <algorithm>
#include <cmath>

#include "conformance/harness.h"

namespace cleat::test {
namespace {

using enum DType;
using enum Layout;

using ListTest = DeviceTest;

// A launch takes 32 members, in pieces of 128 elements for each work-item.
LABELED_TEST_P(ListTest, NormsTakeManyTensorsOfAnySize, label::kOtherDrivers,
               label::kLoneWorkItems) {
  std::vector<Shape> shapes = {{0}, {}, {32768}, {32769}, {7, 9}};
  for (int64_t size = 1; shapes.size() < 35; size += 37) shapes.push_back({size});
  std::vector<Values> values;
  std::vector<Guarded> tensors;
  std::vector<ops::View> views;
  for (const Shape& shape : shapes) {
    values.push_back(RandomValues(shape.count(), kF32, -2, 1, values.size()));
    if (values.size() == 9) values.back()[3] = NAN;
    views.push_back(tensors
                        .emplace_back(device, shape, kF32,
                                      shape.rank() == 2 ? kPitchedTransposed : kShifted,
                                      values.back())
                        .view());
  }
  for (const double order : {1.0, 2.0, HUGE_VAL}) {
    const Guarded y(device, {std::ssize(shapes)}, kF32, kShifted);
    ops::Norms(device, views, y.view(), order);
    Values expected;
    for (const Values& each : values) {
      double total = 0;
      for (const double x : each)
        total = std::isinf(order) && !std::isnan(x) ? std::max(total, std::fabs(x))
                                                    : total + std::pow(std::fabs(x), order);
      expected.push_back(order == 2 ? std::sqrt(total) : total);
    }
    EXPECT_TRUE(AreNear(y.Read(), expected, 1e-5));
  }
}

TEST_P(ListTest, GroupsOfAMatMulLieAlongAnyAxis) {
  constexpr int64_t kSide = 12;
  const std::vector<int64_t> ends = {4, 4, 9};  // One is empty, and some of the axis is left.
  const auto group_of = [&](int64_t i) { return std::ranges::upper_bound(ends, i) - ends.begin(); };
  for (const int whole : {0, 1, 2}) {  // Which of a, b and y comes once for each group.
    const auto shape = [&](int which) {
      return which == whole ? Shape{3, kSide, kSide} : Shape{kSide, kSide};
    };
    const Values a = RandomValues(shape(0).count(), kI32, -4, 4, 1);
    const Values b = RandomValues(shape(1).count(), kI32, -4, 4, 2);
    const Guarded y(device, shape(2), kF32, kAligned);
    ops::GroupedMatMul(device,
                       {Guarded(device, shape(0), kF32, kAligned, a).view(),
                        Guarded(device, shape(1), kF32, kAligned, b).view()},
                       ends, y.view());
    Values expected(shape(2).count());
    for (int64_t term = 0; term < kSide * kSide * kSide; ++term) {
      const int64_t m = term / kSide / kSide, n = term / kSide % kSide, k = term % kSide;
      const int64_t group = group_of(std::array{n, m, k}[whole]);
      const auto at = [&](int which, int64_t row, int64_t column) {
        return ((which == whole ? group : 0) * kSide + row) * kSide + column;
      };
      if (group < 3) expected[at(2, m, n)] += a[at(0, m, k)] * b[at(1, k, n)];
    }
    EXPECT_TRUE(AreNear(y.Read(), expected));
  }
}

CLEAT_ON_EVERY_DEVICE(ListTest);

}  // namespace
}  // namespace cleat::test
