#include <cmath>

#include "conformance/harness.h"

namespace cleat::test {
namespace {

using enum DType;
using enum Layout;

struct Function {
  const char* name;
  Tensor (*run)(const Tensor& a, const Tensor& b, const Tensor& out);
  double (*reference)(double a, double b);
  double roundings;  // Allowed in the arithmetic type. OpenCL allows 3 ulp, which is 6.
  bool takes_integers;
};

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are whole expressions
#define FUNCTION(call, reference, roundings, integers)                                           \
  Function {                                                                                     \
#call, [](const Tensor& a, [[maybe_unused]] const Tensor& b,                                 \
              const Tensor& out) { return call; }, [](double a, [[maybe_unused]] double b)       \
                                                        -> double { return reference; },         \
                                                                                      roundings, \
                                                                                      integers   \
  }
// NOLINTEND(bugprone-macro-parentheses)

const std::vector<Function>& Functions() {
  static const std::vector<Function> kFunctions = {
      FUNCTION(Add(a, b, out), a + b, 0, true),
      FUNCTION(Subtract(a, b, out), a - b, 0, true),
      FUNCTION(Multiply(a, b, out), (a * b), 0, true),
      FUNCTION(Divide(a, b, out), a / b, 6, false),
      FUNCTION(Subtract(3, a, out), 3 - a, 0, true),
      FUNCTION(Equal(a, b, out), a == b, 0, true),
      FUNCTION(Negative(a, out), -a, 0, true),
      FUNCTION(Relu(a, out), a < 0 ? 0 : a, 0, true),
      FUNCTION(Sqrt(a, out), std::sqrt(a), 6, false),
      FUNCTION(Exp(a, out), std::exp(a), 6, false),
      FUNCTION(Log(a, out), std::log(a), 8, false),
  };
  return kFunctions;
}

struct Argument {
  Shape shape;
  Layout layout;
  Values values = {};  // Random if empty.
};

class MapTest : public DeviceTest {
 protected:
  void Check(const Function& function, DType dtype, Argument a, Argument b, const Argument& out) {
    SCOPED_TRACE(std::string(function.name) + " in " + std::string(ToString(dtype)) + " on " +
                 ToString(out.shape) + ", " + ToString(a.layout) + " to " + ToString(out.layout));
    if (a.values.empty()) a.values = RandomValues(a.shape.count(), dtype, -9, 9, 1);
    if (b.values.empty()) b.values = RandomValues(b.shape.count(), dtype, -9, 9, 2);
    const Guarded first(device, a.shape, dtype, a.layout, a.values);
    const Guarded second(device, b.shape, dtype, b.layout, b.values);
    const Guarded result(device, out.shape, dtype, out.layout);
    function.run(first.tensor, second.tensor, result.tensor);

    const DType arithmetic = SizeOf(dtype) == 2 ? kF32 : dtype;
    Values expected(out.shape.count());
    for (int64_t i = 0; i < std::ssize(expected); ++i) {
      const double exact = function.reference(a.values[BroadcastIndex(i, out.shape, a.shape)],
                                              b.values[BroadcastIndex(i, out.shape, b.shape)]);
      expected[i] = RoundTo(dtype, RoundTo(arithmetic, exact));
    }
    // An inexact result may land on the other side of a 16-bit rounding. OpenCL lets a device flush
    // subnormal floats.
    const double inexact = function.roundings * Epsilon(arithmetic) + 2 * Epsilon(dtype);
    EXPECT_TRUE(AreNear(result.Read(), expected, function.roundings > 0 ? inexact : 0,
                        dtype == kF64 ? 0x1p-1022 : 0x1p-126));
    EXPECT_TRUE(AreNear(first.Read(), a.values));
  }
};

TEST_P(MapTest, EveryFunctionIsRightOnOrdinaryAndExtremeValues) {
  const Values extremes = {NAN, INFINITY, -INFINITY, 0,    -0.0, 1,     -1,    200, -200, 88.5,
                           -87, 709,      800,       -700, 1e30, -1e30, 1e-30, 0.5, 2,    3e38};
  for (const DType dtype : {kF32, kF64}) {
    if (!Has(dtype)) continue;
    Values a = RandomValues(400, dtype, -9, 9, 1);
    Values b = RandomValues(400, dtype, -9, 9, 2);
    for (size_t i = 0; i < extremes.size() * extremes.size(); ++i) {
      a.push_back(RoundTo(dtype, extremes[i / extremes.size()]));
      b.push_back(RoundTo(dtype, extremes[i % extremes.size()]));
    }
    const Shape shape{std::ssize(a)};
    for (const Function& function : Functions()) {
      for (const Layout layout : {kAligned, kShifted}) {
        Check(function, dtype, {shape, layout, a}, {shape, layout, b}, {shape, layout});
      }
    }
  }
}

TEST_P(MapTest, IntegerArithmeticIsExact) {
  for (const Function& function : Functions()) {
    if (function.takes_integers)
      Check(function, kI32, {{36}, kAligned}, {{36}, kAligned}, {{36}, kAligned});
  }
  const int64_t large = (int64_t{1} << 60) + 1;
  const Tensor x = Tensor::FromVector<int64_t>(device, {large, -3}, {2});
  EXPECT_EQ((x * 3 + large).ToVector<int64_t>(), (std::vector<int64_t>{4 * large, large - 9}));
}

TEST_P(MapTest, HalvesAreComputedInF32AndRoundedOnce) {
  for (const DType dtype : {kBF16, kF16}) {
    for (const Layout layout : {kAligned, kShifted}) {
      Check(Functions()[2], dtype, {{1000}, layout}, {{1000}, layout}, {{1000}, layout});
    }
  }
}

TEST_P(MapTest, EveryLengthHasARightTail) {
  std::vector<int64_t> lengths = {255, 256, 257, 511, 512, 513, 1023, 1024, 1025, 70001};
  for (int64_t length = 0; length <= 67; ++length) lengths.push_back(length);
  for (const int64_t length : lengths) {
    for (const size_t function : {0, 9}) {
      const Argument vector{{length}, kAligned};
      Check(Functions()[function], kF32, vector, vector, vector);
    }
  }
}

TEST_P(MapTest, BroadcastsOverAnyLayout) {
  const Function& subtract = Functions()[1];
  for (const Layout layout : {kAligned, kPitched, kTransposed, kStrided}) {
    Check(subtract, kF32, {{37, 12}, layout}, {{12}, kAligned}, {{37, 12}, kAligned});
    Check(subtract, kF32, {{37, 12}, kAligned}, {{37, 1}, layout}, {{37, 12}, layout});
    Check(subtract, kF32, {{3, 1, 701}, layout}, {{19, 1}, kShifted}, {{3, 19, 701}, layout});
  }
  Check(subtract, kF32, {{}, kShifted}, {{}, kAligned}, {{}, kShifted});
  Check(subtract, kF32, {{0, 3}, kAligned}, {{3}, kAligned}, {{0, 3}, kAligned});
  const Shape deep{2, 3, 2, 2, 3, 2, 2, 3};
  Check(subtract, kF32, {deep, kStrided}, {deep, kTransposed}, {deep, kAligned});
}

TEST_P(MapTest, WorksInPlace) {
  const Guarded x(device, {1300}, kF32, kAligned, Values(1300, 3));
  Multiply(x.tensor, x.tensor, x.tensor);
  EXPECT_TRUE(AreNear(x.Read(), Values(1300, 9)));
}

TEST_P(MapTest, FillSetsEveryElementOfEveryType) {
  for (const DType dtype : {kF32, kBF16, kI32, kU8, kBool}) {
    const Guarded x(device, {5, 3}, dtype, kStrided);
    Fill(x.tensor, 300.5);
    EXPECT_TRUE(AreNear(x.Read(), Values(15, RoundTo(dtype, 300.5)))) << ToString(dtype);
  }
}

TEST_P(MapTest, AdamFollowsTheTextbook) {
  constexpr int64_t kCount = 2052;
  Values weights = RandomValues(kCount, kF32, -1, 1, 1);
  Values mean(kCount);
  Values variance(kCount);
  const Guarded stored(device, {kCount}, kF32, kAligned, weights);
  const Guarded rounded(device, {kCount}, kBF16, kAligned);
  AdamState state{stored.tensor,           {},
                  Zeros(device, {kCount}), Zeros(device, {kCount}),
                  Zeros(device, {2}),      Fill(Tensor(device, {}), 0.01),
                  rounded.tensor};
  for (int step = 1; step <= 5; ++step) {
    const Values gradients = RandomValues(kCount, kF32, -2, 2, step + 1);
    state.gradients = Tensor::FromVector(device, gradients, {kCount}, kF32);
    AdamUpdate(state, 0.9, 0.999, 1e-8);
    for (int64_t i = 0; i < kCount; ++i) {
      mean[i] = 0.9 * mean[i] + 0.1 * gradients[i];
      variance[i] = 0.999 * variance[i] + 0.001 * gradients[i] * gradients[i];
      weights[i] -= 0.01 * mean[i] / (1 - std::pow(0.9, step)) /
                    (std::sqrt(variance[i] / (1 - std::pow(0.999, step))) + 1e-8);
    }
  }
  Values actual = stored.Read();
  EXPECT_TRUE(AreNear(actual, weights, 0, 10 * Epsilon(kF32)));  // Two roundings for each step.
  for (double& value : actual) value = RoundTo(kBF16, value);
  EXPECT_TRUE(AreNear(rounded.Read(), actual));
}

CLEAT_ON_EVERY_DEVICE(MapTest);

}  // namespace
}  // namespace cleat::test
