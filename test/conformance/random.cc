#include <Random123/philox.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "conformance/harness.h"

namespace cleat::test {
namespace {

using enum DType;
using enum Layout;

constexpr uint64_t kSeed = 0x123456789abcdef0;

// From Random123, the implementation by Philox's authors.
double Uniform(DType dtype, uint32_t draw, uint32_t which, int64_t element) {
  const auto word = [&](uint32_t stream) {
    const philox4x32_ctr_t counter = {{static_cast<uint32_t>(element / 4), stream << 24, draw, 0}};
    const philox4x32_key_t key = {{kSeed & 0xffffffff, kSeed >> 32}};
    return philox4x32(counter, key).v[element % 4];
  };
  if (dtype != kF64) return (word(2 * which) >> 8) * 0x1p-24;
  return word(2 * which) * 0x1p-32 + (word(2 * which + 1) >> 11) * 0x1p-53;
}

class RandomTest : public DeviceTest {
 protected:
  RandomTest() { device->SetRandSeed(kSeed); }

  static Values Expect(int64_t count, const std::function<double(int64_t)>& value) {
    Values values(count);
    for (int64_t i = 0; i < count; ++i) values[i] = value(i);
    return values;
  }

  uint32_t draw = 0;
};

LABELED_TEST_P(RandomTest, UniformsArePhiloxWhateverTheLayout, label::kOtherDrivers) {
  for (const DType dtype : {kF32, kF64}) {
    if (!Has(dtype)) continue;
    for (const auto& [shape, layout] : {std::pair{Shape{1}, kAligned},
                                        {{70004}, kAligned},
                                        {{1027}, kShifted},
                                        {{9, 13}, kTransposed}}) {
      const Guarded x(device, shape, dtype, layout);
      FillUniform(x.tensor);
      EXPECT_TRUE(AreNear(
          x.Read(), Expect(shape.count(), [&](int64_t i) { return Uniform(dtype, draw, 0, i); })))
          << ToString(dtype) << ToString(shape);
      ++draw;
    }
  }
}

TEST_P(RandomTest, AScaledUniformHasTheSameBitsEverywhere) {
  const Values expected = Expect(4000, [](int64_t i) {
    return RoundTo(kF32, RoundTo(kF32, Uniform(kF32, 0, 0, i) * RoundTo(kF32, 0.7 + 0.3)) +
                             RoundTo(kF32, -0.3));
  });
  EXPECT_TRUE(AreNear(FillUniform(Tensor(device, {4000}), -0.3, 0.7).ToVector<double>(), expected));
  const Values scaled = Expect(
      4000, [](int64_t i) { return RoundTo(kF32, RoundTo(kF32, Uniform(kF32, 1, 0, i) * 3) - 1); });
  EXPECT_TRUE(AreNear(FillUniform(Tensor(device, {4000}), -1, 2).ToVector<double>(), scaled));
}

TEST_P(RandomTest, UniformsStayInTheirRangeOnceStored) {
  for (const DType dtype : {kF32, kF16, kBF16}) {
    const Tensor x(device, {20000}, dtype);
    // The last has a few numbers of the type, and its ends are not among them.
    for (const auto& [low, high] : {std::pair{0.0, 1.0},
                                    {-0.3, -0.1},
                                    {0.7, 0.9},
                                    {-5, 0},
                                    {3.3, 3.3 + 40 * Epsilon(dtype)}}) {
      const Values values = FillUniform(x, low, high).ToVector<double>();
      const auto [least, most] = std::ranges::minmax(values);
      EXPECT_GE(least, low) << ToString(dtype);
      EXPECT_LT(most, std::min(high, RoundTo(dtype, high))) << ToString(dtype);
      EXPECT_GT(most - least, 0.7 * (high - low)) << ToString(dtype);
    }
    EXPECT_EQ(FillUniform(x, 0.1, 0.1).ToVector<double>(), Values(20000, RoundTo(dtype, 0.1)));
    EXPECT_ERROR(InvalidArgument, FillUniform(x, 1 + 1e-9, 1 + 2e-9), "has no number in");
    EXPECT_ERROR(InvalidArgument, FillUniform(x, -3e38, 3e38), "too large for");
  }
}

TEST_P(RandomTest, NormalsAreBoxMuller) {
  const Guarded x(device, {20000}, kF32, kAligned);
  FillNormal(x.tensor, 1, 2);
  const Values expected = Expect(20000, [](int64_t i) {
    return 1 + 2 * std::sqrt(-2 * std::log(1 - Uniform(kF32, 0, 0, i))) *
                   std::cos(2 * std::numbers::pi * Uniform(kF32, 0, 1, i));
  });
  // The angle's rounding, up to 6 of them, is multiplied by a radius of up to 12.
  EXPECT_TRUE(AreNear(x.Read(), expected, 0, 200 * Epsilon(kF32)));
}

TEST_P(RandomTest, MasksCompareAUniform) {
  const Guarded mask(device, {1001}, kBool, kShifted);
  FillBernoulli(mask.tensor, 0.25);
  EXPECT_TRUE(
      AreNear(mask.Read(), Expect(1001, [](int64_t i) { return Uniform(kF32, 0, 0, i) < 0.25; })));
}

TEST_P(RandomTest, DropoutHasOneMaskForEveryType) {
  for (const DType dtype : {kF32, kF64, kBF16}) {
    if (!Has(dtype)) continue;
    const Guarded x(device, {7, 143}, dtype, kTransposed, Values(1001, 3));
    const Guarded y(device, {7, 143}, dtype, kStrided);
    Dropout(x.tensor, 0.25, y.tensor);
    const Values expected =
        Expect(1001, [&](int64_t i) { return Uniform(kF32, draw, 0, i) < 0.25 ? 0 : 4; });
    EXPECT_TRUE(AreNear(y.Read(), expected, 2 * Epsilon(dtype)));
    ++draw;
  }
  const Tensor ones = Fill(Tensor(device, {99}), 1);
  EXPECT_EQ(Dropout(ones, 0).ToVector<double>(), Values(99, 1));
  EXPECT_EQ(Dropout(ones, 1).ToVector<double>(), Values(99, 0));
}

TEST_P(RandomTest, InitialisersHaveTheirVariance) {
  const Tensor weights(device, {100, 50, 4});  // A fan in of 200, and out of 400.
  const auto check = [&](const Tensor& filled, double variance, bool is_uniform) {
    EXPECT_NEAR(Mean(filled * filled).Item<double>(), variance, 0.05 * variance);  // 5 sigma.
    EXPECT_EQ(Max(Abs(filled)).Item<double>() < 1.001 * std::sqrt(3 * variance), is_uniform);
  };
  check(FillGlorotUniform(weights), 2.0 / 600, true);
  check(FillGlorotNormal(weights, 3), 18.0 / 600, false);
  check(FillHeUniform(weights), 2.0 / 200, true);
  check(FillHeNormal(weights), 2.0 / 200, false);
}

LABELED_TEST_P(RandomTest, EachRunOfASequenceDrawsAgain, label::kOtherDrivers) {
  const auto seeded = Reopen("seed: " + std::to_string(kSeed));
  const Tensor x(seeded, {8});
  Sequence sequence(seeded);
  sequence.Record([&] { FillUniform(x); });
  for (; draw < 3; ++draw) {
    sequence.Run();
    EXPECT_TRUE(AreNear(x.ToVector<double>(),
                        Expect(8, [&](int64_t i) { return Uniform(kF32, draw, 0, i); })));
  }
}

TEST_P(RandomTest, AThreadsOwnStateTakesThePlaceOfTheDevices) {
  const Tensor x(device, {9});
  device->SetRandState({7, 3});
  ThreadContext context;
  context.rand_state = {7, 3};
  std::vector<float> own;
  {
    const ThreadContextScope scope(context);
    own = FillUniform(x).ToVector<float>();
    EXPECT_EQ(ThreadContext::Current().rand_state.value_or(RandState()).draws, 4);
  }
  EXPECT_EQ(FillUniform(x).ToVector<float>(), own);
}

CLEAT_ON_EVERY_DEVICE(RandomTest);

}  // namespace
}  // namespace cleat::test
