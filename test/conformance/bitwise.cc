#include <cmath>

#include "conformance/harness.h"

namespace cleat::test {
namespace {

using enum DType;
using enum Layout;

using BitwiseTest = DeviceTest;

// With and without vectors.
LABELED_TEST_P(BitwiseTest, KeepAll64BitsAndTakeAnyShift, label::kOtherDrivers) {
  const std::vector<int64_t> a = {INT64_MIN, INT64_MAX, -1, 5, -5, 0x123456789abcdef, -7, 3};
  const std::vector<int64_t> b = {63, 1, 64, -1, 1, 8, INT64_MIN, 62};
  for (const int64_t count : {7, 8}) {
    const Tensor p = Tensor::FromVector(device, a, {8}), q = Tensor::FromVector(device, b, {8});
    const Tensor results(device, {6, 8}, kI64);
    // Each by itself: Oclgrind 21.10 goes wrong when two selections of vectors share a condition.
    for (int64_t row = 0; row < 6; ++row) {
      ops::Formula formula({count});
      const ops::Expr x = formula.Input(p.view().Sliced(0, 0, count));
      const ops::Expr y = formula.Input(q.view().Sliced(0, 0, count));
      const std::array values = {x & y, x | y, x ^ y, ~x, ShiftLeft(x, y), ShiftRight(x, y)};
      formula.Store(results.view().Selected(0, row).Sliced(0, 0, count), values.at(row));
      ops::Map(device, formula);
    }
    const std::vector<int64_t> found = results.ToVector<int64_t>();
    for (int64_t i = 0; i < count; ++i) {
      const bool is_out = b[i] < 0 || b[i] > 63;
      const std::array expected = {a[i] & b[i],
                                   a[i] | b[i],
                                   a[i] ^ b[i],
                                   ~a[i],
                                   is_out ? 0 : a[i] << b[i],
                                   a[i] >> (is_out ? 63 : b[i])};
      for (size_t op = 0; op < expected.size(); ++op)
        EXPECT_EQ(found[op * 8 + i], expected[op]) << op << " " << i;
    }
  }
}

LABELED_TEST_P(BitwiseTest, NarrowIntegersWrapAndKeepTheirSign, label::kOtherDrivers) {
  const Guarded bytes(device, {4}, kI8, kAligned, {-128, -1, 64, 127});
  EXPECT_EQ(LeftShift(bytes.tensor, 1).ToVector<double>(), (Values{0, -2, -128, -2}));
  const Tensor shorts = Cast(Tensor::FromVector<float>(device, {-1e9, -3, 1e9}, {3}), kI16);
  EXPECT_EQ(RightShift(shorts, 1).ToVector<double>(), (Values{-16384, -2, 16383}));
}

TEST_P(BitwiseTest, BoolsStayBoolsAndFloatsAreRefused) {
  const Guarded truths(device, {2}, kBool, kShifted, {0, 1});
  const Tensor either = BitwiseXor(truths.tensor, BitwiseInvert(truths.tensor));
  EXPECT_EQ(either.dtype(), kBool);
  EXPECT_EQ(either.ToVector<double>(), (Values{1, 1}));
  EXPECT_ERROR(InvalidArgument, BitwiseAnd(truths.tensor, 0.5), "needs integers or bools");
}

TEST_P(BitwiseTest, AnglesAndTailsKeepSignsAndDigits) {
  const Values a = {0.0, -0.0, 1, -3, INFINITY, 9, -1e-20, NAN};
  const Values b = {-0.0, -2, 1, 0, -1, 1e-3, 5, 1};
  const Tensor y(device, {3, 8});
  ops::Formula formula({8});
  const ops::Expr p = formula.Input(Tensor::FromVector(device, a, {8}, kF32).view());
  const ops::Expr q = formula.Input(Tensor::FromVector(device, b, {8}, kF32).view());
  int64_t row = 0;
  for (const ops::Expr value : {Atan2(p, q), CopySign(p, q), Erfc(p)})
    formula.Store(y.view().Selected(0, row++), value);
  ops::Map(device, formula);
  Values expected(24);
  for (size_t i = 0; i < 8; ++i) {
    expected[i] = std::atan2(a[i], b[i]);
    expected[8 + i] = std::copysign(a[i], b[i]);
    expected[16 + i] = std::erfc(a[i]);
  }
  EXPECT_TRUE(AreNear(y.ToVector<double>(), expected, 4e-6));
}

CLEAT_ON_EVERY_DEVICE(BitwiseTest);

}  // namespace
}  // namespace cleat::test
