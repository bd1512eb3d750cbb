#include <array>
#include <cmath>

#include "conformance/harness.h"

namespace cleat::test {
namespace {

using enum DType;
using enum Layout;
using MakingTest = DeviceTest;

TEST_P(MakingTest, IdentityAndArange) {
  for (const DType dtype : {kF64, kF32, kF16, kBF16, kI64, kI32, kU8}) {
    if (!Has(dtype)) continue;
    EXPECT_EQ(Identity(device, 2, dtype).ToVector<double>(), (Values{1, 0, 0, 1}));
    EXPECT_EQ(Arange(device, 9, 1, -2, dtype).ToVector<double>(), (Values{9, 7, 5, 3}));
  }
  EXPECT_EQ(Identity(device, 0).shape(), (Shape{0, 0}));
  EXPECT_EQ(Arange(device, 1, 2.1, 0.5).ToVector<double>(), (Values{1, 1.5, 2}));
  EXPECT_EQ(Arange(device, 3, 1).shape(), Shape{0});
  EXPECT_EQ(Sum(Arange(device, 0x1p40, 0x1p40 + 70001, 1, kI64)).Item<int64_t>(),
            (int64_t{70001} << 40) + int64_t{70001} * 35000);
}

TEST_P(MakingTest, ArangeRoundsOnce) {
  for (const DType dtype : {kF32, kF16, kBF16}) {
    for (const auto& [start, stop, step] : {std::array<double, 3>{-100, 100, 0.003},
                                            {7.3, -20, -0.1},
                                            {1e-30, 5, 1},
                                            {0.1, 0.2, 1e300},
                                            {-3e38, 3e38, 1e37},
                                            {-1e-35, 1e-35, 3e-37}}) {
      const Values actual = Arange(device, start, stop, step, dtype).ToVector<double>();
      Values expected(static_cast<size_t>(std::ceil((stop - start) / step)));
      for (size_t i = 0; i < expected.size(); ++i) {
        expected[i] = RoundTo(dtype, RoundTo(kF32, start + static_cast<double>(i) * step));
      }
      // The reference's own rounding, which may tip that to f32.
      EXPECT_TRUE(AreNear(actual, expected, 2 * Epsilon(kF32), 1e-15 * std::fabs(start)))
          << ToString(dtype) << " from " << start;
      EXPECT_EQ(actual[0], expected[0]);
    }
  }
}

LABELED_TEST_P(MakingTest, ConcatenateJoinsAnyLayoutsAndTypes, label::kOtherDrivers) {
  const Guarded a(device, {2, 2}, kF32, kTransposed, {1, 2, 3, 4});
  const Guarded b(device, {2, 1}, kU8, kStrided, {5, 6});
  const Guarded joined(device, {2, 5}, kBF16, kPitched);
  Concatenate({a.tensor, Zeros(device, {2, 0}), b.tensor, a.tensor}, -1, joined.tensor);
  EXPECT_TRUE(AreNear(joined.Read(), {1, 2, 5, 1, 2, 3, 4, 6, 3, 4}));
  const Tensor stacked = Concatenate({Transpose(b.tensor), a.tensor});
  EXPECT_EQ(stacked.dtype(), kF32);
  EXPECT_EQ(stacked.ToVector<double>(), (Values{5, 6, 1, 2, 3, 4}));
}

TEST_P(MakingTest, PadSurroundsWithAValue) {
  const Guarded x(device, {1, 2}, kI32, kStrided, {1, 2});
  const Guarded padded(device, {2, 5}, kI32, kTransposed);
  Pad(x.tensor, {{1, 0}, {1, 2}}, -7, padded.tensor);
  EXPECT_TRUE(AreNear(padded.Read(), {-7, -7, -7, -7, -7, -7, 1, 2, -7, -7}));
  EXPECT_EQ(Pad(Zeros(device, {0}), {{1, 1}}, 3).ToVector<double>(), (Values{3, 3}));
}

CLEAT_ON_EVERY_DEVICE(MakingTest);

}  // namespace
}  // namespace cleat::test
