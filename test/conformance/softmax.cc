#include <algorithm>
#include <cmath>

#include "conformance/harness.h"

namespace cleat::test {
namespace {

using enum DType;
using enum Layout;

class SoftmaxTest : public DeviceTest {
 protected:
  void Check(DType dtype, const Shape& shape, int axis, Layout layout, Values x = {}) {
    SCOPED_TRACE(std::string(ToString(dtype)) + ToString(shape) + " on axis " +
                 std::to_string(axis) + ", " + ToString(layout));
    if (x.empty()) x = RandomValues(shape.count(), dtype, -5, 5, 1);
    Shape lines = shape;
    lines[axis] = 1;
    const auto line_of = [&](size_t i) { return BroadcastIndex(i, shape, lines); };
    Values largest(lines.count(), -INFINITY);
    std::vector<long double> sums(lines.count());
    for (size_t i = 0; i < x.size(); ++i) largest[line_of(i)] = std::max(largest[line_of(i)], x[i]);
    for (size_t i = 0; i < x.size(); ++i) sums[line_of(i)] += std::exp(x[i] - largest[line_of(i)]);

    const Guarded input(device, shape, dtype, layout, x);
    const DType type = IsFloating(dtype) ? dtype : kF32;
    for (const bool logarithm : {false, true}) {
      const Guarded y(device, shape, type, layout);
      (logarithm ? LogSoftmax : Softmax)(input.tensor, axis, y.tensor);
      Values expected;
      for (size_t i = 0; i < x.size(); ++i) {
        const long double value = (x[i] - largest[line_of(i)]) - std::log(sums[line_of(i)]);
        expected.push_back(static_cast<double>(logarithm ? value : std::exp(value)));
      }
      // The shift, exp, a tree of additions, and the quotient or logarithm.
      const double error = 48 * Epsilon(type == kF64 ? kF64 : kF32);
      EXPECT_TRUE(AreNear(y.Read(), expected, error + Epsilon(type),
                          logarithm ? error : (type == kF16 ? 0x1p-24 : 0x1p-126)));
    }
  }
};

LABELED_TEST_P(SoftmaxTest, EveryLengthHasARightTail, label::kSmallWorkGroups) {
  for (const int64_t middle : {2, 8, 32, 64, 512, 1024, 8192, 65536}) {
    for (const int64_t length : {middle - 1, middle, middle + 1}) {
      Check(kF32, {middle < 1000 ? 37 : 2, length}, 1, kAligned);
    }
  }
  Check(kF32, {0, 3}, 1, kAligned);
  Check(kF32, {3, 0}, 1, kAligned);
}

LABELED_TEST_P(SoftmaxTest, TakesAnyAxisLayoutAndType, label::kOtherDrivers) {
  for (const int axis : {0, 1, 2}) {
    for (const Layout layout : {kShifted, kTransposed}) Check(kF32, {5, 19, 12}, axis, layout);
  }
  Check(kF32, {9, 40}, 1, kStrided);
  for (const DType dtype : {kF64, kF16, kBF16, kI32}) {
    if (Has(dtype)) Check(dtype, {9, 40}, 1, kPitched);
  }
}

LABELED_TEST_P(SoftmaxTest, ExtremeValuesStayInTheirRows, label::kOtherDrivers) {
  const Values rows = {990,       1000,      995,       -1000,     -990, -995, 1,
                       -INFINITY, 1,         1,         NAN,       1,    3e30, -3e30,
                       0,         -INFINITY, -INFINITY, -INFINITY, 1,    2,    INFINITY};
  Values x;
  for (const double value : rows) x.push_back(RoundTo(kF32, value));
  for (const Layout layout : {kAligned, kTransposed}) Check(kF32, {7, 3}, 1, layout, x);
}

LABELED_TEST_P(SoftmaxTest, WorksInPlace, label::kOtherDrivers) {
  for (const int axis : {0, 1}) {
    const Guarded x(device, {4, 4}, kF32, kAligned, Values(16, 3));
    Softmax(x.tensor, axis, x.tensor);
    EXPECT_TRUE(AreNear(x.Read(), Values(16, 0.25)));
  }
}

CLEAT_ON_EVERY_DEVICE(SoftmaxTest);

}  // namespace
}  // namespace cleat::test
