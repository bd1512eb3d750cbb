#include <algorithm>
#include <cmath>
#include <numbers>

#include "conformance/harness.h"

namespace cleat::test {
namespace {

using enum DType;
using enum Layout;

// What a function gives for integers.
enum class Gives { kSame, kFloat, kTruth };
using enum Gives;

struct Function {
  std::string_view name;
  Tensor (*run)(const Tensor& a, const Tensor& b, const Tensor& out);
  long double (*reference)(long double a, long double b);
  Gives gives;
  // The error allowed, in roundings of the arithmetic type, for the argument a and the result y.
  double (*slack)(double a, double y);
};

// clang-format off
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are whole expressions
#define FUNCTION(call, reference, gives, slack)                                                   \
  Function{#call,                                                                                 \
           [](const Tensor& a, [[maybe_unused]] const Tensor& b, const Tensor& out) { return call; }, \
           [](long double a, [[maybe_unused]] long double b) -> long double { return reference; },    \
           gives,                                                                                 \
           []([[maybe_unused]] double a, [[maybe_unused]] double y) -> double { return slack; }}
// NOLINTEND(bugprone-macro-parentheses)
// clang-format on

long double Larger(long double a, long double b) { return std::isnan(a) || a > b ? a : b; }
long double Smaller(long double a, long double b) { return std::isnan(a) || a < b ? a : b; }

// A row here checks a function's values in every type, and its gradient. Two roundings are one ulp,
// and OpenCL allows 3 ulp for most functions, 4 to 5 for sin and tanh, and 16 for pow and erf. A
// rounded argument of exp costs a rounding for each unit of its size.
const std::vector<Function>& Functions() {
  using std::exp, std::fabs;
  static const std::vector<Function> kFunctions = {
      FUNCTION(Add(a, b, out), a + b, kSame, 0),
      FUNCTION(Subtract(a, b, out), a - b, kSame, 0),
      FUNCTION(Multiply(a, b, out), (a * b), kSame, 0),
      FUNCTION(Divide(a, b, out), a / b, kFloat, 6 * y),
      FUNCTION(Subtract(3, a, out), 3 - a, kSame, 0),
      FUNCTION(Remainder(a, 4, out), std::fmod(a, 4) + (std::fmod(a, 4) < 0 ? 4 : 0), kSame, 0),
      FUNCTION(Power(a, b, out), std::pow(a, b), kSame, 32 * y),
      FUNCTION(Power(a, 2, out), (a * a), kSame, 0),
      FUNCTION(Maximum(a, b, out), Larger(a, b), kSame, 0),
      FUNCTION(Minimum(a, b, out), Smaller(a, b), kSame, 0),
      FUNCTION(Clip(a, b, 5, out), Smaller(Larger(a, b), 5), kSame, 0),
      FUNCTION(Clip(a, 1, b, out), Smaller(Larger(a, 1), b), kSame, 0),
      FUNCTION(Where(Less(a, 1), a, b, out), a < 1 ? a : b, kSame, 0),
      FUNCTION(Where(a, b, 7, out), a != 0 ? b : 7, kSame, 0),
      FUNCTION(Negative(a, out), -a, kSame, 0),
      FUNCTION(Abs(a, out), fabs(a), kSame, 0),
      FUNCTION(Sign(a, out), a > 0 ? 1 : (a < 0 ? -1 : a), kSame, 0),
      FUNCTION(Floor(a, out), std::floor(a), kSame, 0),
      FUNCTION(Ceil(a, out), std::ceil(a), kSame, 0),
      FUNCTION(Round(a, out), std::nearbyint(a), kSame, 0),
      FUNCTION(Sqrt(a, out), std::sqrt(a), kFloat, 6 * y),
      FUNCTION(Exp(a, out), exp(a), kFloat, 6 * y),
      FUNCTION(Expm1(a, out), std::expm1(a), kFloat, 8 * y),
      FUNCTION(Log(a, out), std::log(a), kFloat, 8 * y),
      FUNCTION(Log1p(a, out), std::log1p(a), kFloat, 10 * y),
      FUNCTION(Sin(a, out), std::sin(a), kFloat, 8 * y),
      FUNCTION(Cos(a, out), std::cos(a), kFloat, 8 * y),
      FUNCTION(Tanh(a, out), std::tanh(a), kFloat, 10 * y),
      FUNCTION(Erf(a, out), std::erf(a), kFloat, 32 * y),

      FUNCTION(Equal(a, b, out), a == b, kTruth, 0),
      FUNCTION(NotEqual(a, b, out), a != b, kTruth, 0),
      FUNCTION(Less(a, b, out), a < b, kTruth, 0),
      FUNCTION(LessEqual(a, b, out), a <= b, kTruth, 0),
      FUNCTION(Greater(a, b, out), a > b, kTruth, 0),
      FUNCTION(GreaterEqual(a, b, out), a >= b, kTruth, 0),
      FUNCTION(LogicalAnd(a, b, out), a != 0 && b != 0, kTruth, 0),
      FUNCTION(LogicalOr(a, b, out), a != 0 || b != 0, kTruth, 0),
      FUNCTION(LogicalXor(a, b, out), (a != 0) != (b != 0), kTruth, 0),
      FUNCTION(LogicalNot(a, out), a == 0, kTruth, 0),
      FUNCTION(IsNan(a, out), std::isnan(a), kTruth, 0),
      FUNCTION(IsInf(a, out), std::isinf(a), kTruth, 0),
      FUNCTION(IsFinite(a, out), std::isfinite(a), kTruth, 0),

      FUNCTION(Relu(a, out), Larger(a, 0), kSame, 0),
      FUNCTION(LeakyRelu(a, 0.25, out), a > 0 ? a : a / 4, kFloat, 0),
      FUNCTION(Elu(a, 1.5, out), a > 0 ? a : 1.5 * std::expm1(a), kFloat, 10 * y),
      FUNCTION(Sigmoid(a, out), 1 / (1 + exp(-a)), kFloat, 14 * y),
      FUNCTION(Softsign(a, out), a / (1 + fabs(a)), kFloat, 8 * y),
      FUNCTION(Softplus(a, out), a > 99 ? a : std::log1p(exp(a)), kFloat, 18 * y),
      FUNCTION(Gaussian(a, out), exp(-a * a), kFloat, (6 + std::min(a * a, 800.0)) * y),
      FUNCTION(Silu(a, out), a / (1 + exp(-a)), kFloat, 14 * y),
      FUNCTION(Gelu(a, out), a * std::erfc(-a / std::sqrt(2.0L)) / 2, kFloat,
               20 * std::min(a, 10 + y)),
      FUNCTION(GeluTanh(a, out),
               a / (1 + exp(-2 * std::sqrt(2 / std::numbers::pi_v<long double>) *
                            (a + 0.044715L * a * a * a))),
               kFloat, (14 + std::min(a * a * a, 4000.0)) * y),
  };
  return kFunctions;
}

const Function& Named(std::string_view name) {
  return *std::find_if(Functions().begin(), Functions().end(),
                       [&](const Function& function) { return function.name.starts_with(name); });
}

// An integer result wraps.
double Stored(DType dtype, long double value) {
  if (IsFloating(dtype) || dtype == kBool) return RoundTo(dtype, static_cast<double>(value));
  const auto whole = std::isinf(value) ? 0 : static_cast<int64_t>(value);  // 0 to a negative power.
  return dtype == kU8 ? static_cast<uint8_t>(whole) : static_cast<double>(whole);
}

struct Argument {
  Shape shape;
  Layout layout;
  Values values = {};  // Random if empty.
};

// Two arguments on the device, and the check of a function of them.
class Arguments {
 public:
  Arguments(const std::shared_ptr<Device>& device, DType dtype, Argument a, Argument b)
      : dtype_(dtype),
        a_(Filled(std::move(a), 1)),
        b_(Filled(std::move(b), 2)),
        first_(device, a_.shape, dtype, a_.layout, a_.values),
        second_(device, b_.shape, dtype, b_.layout, b_.values) {}

  const Shape& shape() const { return a_.shape; }

  Guarded NewResult(const Function& function, const Argument& out) const {
    const DType floating = IsFloating(dtype_) ? dtype_ : kF32;
    // Beside a number, truths count as integers.
    const Tensor none(first_.tensor.device(), {0}, dtype_);
    const DType same = dtype_ == kBool ? function.run(none, none, {}).dtype() : dtype_;
    const std::array types = {same, floating, kBool};
    return {first_.tensor.device(), out.shape, types[static_cast<int>(function.gives)], out.layout};
  }

  void Run(const Function& function, const Guarded& result) const {
    function.run(first_.tensor, second_.tensor, result.tensor);
  }

  void Check(const Function& function, const Guarded& result) const {
    const Shape& shape = result.tensor.shape();
    const DType dtype = result.tensor.dtype();
    const DType arithmetic = SizeOf(dtype) == 2 ? kF32 : dtype;
    Values expected(shape.count());
    Values tolerance(shape.count());
    for (int64_t i = 0; i < shape.count(); ++i) {
      const double a = a_.values[BroadcastIndex(i, shape, a_.shape)];
      const double b = b_.values[BroadcastIndex(i, shape, b_.shape)];
      expected[i] = RoundTo(dtype, Stored(arithmetic, function.reference(a, b)));
      const double y = std::fabs(expected[i]);
      const double slack = function.slack(std::fabs(a), y) * Epsilon(arithmetic);
      // An inexact result may land on the other side of a rounding, as may one that the reference
      // rounded twice. OpenCL lets a device flush subnormal floats.
      const double smallest = dtype == kF64 ? 0x1p-1022 : dtype == kF16 ? 0x1p-24 : 0x1p-126;
      tolerance[i] = slack + smallest + (slack > 0 || dtype == kF64 ? 2 * Epsilon(dtype) * y : 0);
    }
    EXPECT_TRUE(AreNear(result.Read(), expected, [&](size_t i) { return tolerance[i]; }))
        << function.name << " of " << ToString(dtype_) << " on " << ToString(shape) << ", "
        << ToString(a_.layout);
  }

  void CheckUnchanged() const {
    EXPECT_TRUE(AreNear(first_.Read(), a_.values));
    EXPECT_TRUE(AreNear(second_.Read(), b_.values));
  }

 private:
  Argument Filled(Argument argument, uint64_t seed) const {
    if (!argument.values.empty()) return argument;
    argument.values = RandomValues(argument.shape.count(), dtype_, -9, 9, seed);
    return argument;
  }

  DType dtype_;
  Argument a_;
  Argument b_;
  Guarded first_;
  Guarded second_;
};

class MapTest : public DeviceTest {
 protected:
  void Check(const Function& function, DType dtype, const Argument& a, const Argument& b,
             const Argument& out) {
    const Arguments arguments(device, dtype, a, b);
    const Guarded result = arguments.NewResult(function, out);
    arguments.Run(function, result);
    arguments.Check(function, result);
    arguments.CheckUnchanged();
  }

  // Ordinary values and, for floats, every pair of extreme ones.
  Arguments Varied(DType dtype, Layout layout) const {
    const Values extremes = {NAN,   INFINITY, -INFINITY, 0,   -0.0, 1,     -1,     200,
                             -200,  88.5,     -87,       709, 800,  -700,  1e30,   -1e30,
                             1e-30, -1e-9,    0.5,       2,   3e38, 40000, -0.999, 1e-4};
    Values a = RandomValues(400, dtype, -9, 9, 1);
    Values b = RandomValues(400, dtype, -9, 9, 2);
    for (size_t i = 0; i < extremes.size() * extremes.size() && IsFloating(dtype); ++i) {
      a.push_back(RoundTo(dtype, extremes[i / extremes.size()]));
      b.push_back(RoundTo(dtype, extremes[i % extremes.size()]));
    }
    const Shape shape{std::ssize(a)};
    return {device, dtype, {shape, layout, a}, {shape, layout, b}};
  }
};

TEST_P(MapTest, EveryFunctionIsRightByItself) {
  const Arguments arguments = Varied(kF32, kAligned);
  for (const Function& function : Functions()) {
    const Guarded result = arguments.NewResult(function, {arguments.shape(), kAligned});
    arguments.Run(function, result);
    arguments.Check(function, result);
  }
}

// In a Sequence, which makes a few kernels of them where there would be hundreds to compile.
TEST_P(MapTest, EveryFunctionIsRightInEveryType) {
  for (const DType dtype : {kF64, kF32, kF16, kBF16, kI64, kI32, kU8, kBool}) {
    if (!Has(dtype)) continue;
    for (const Layout layout : {kAligned, kShifted}) {
      const Arguments arguments = Varied(dtype, layout);
      std::vector<Guarded> results;
      for (const Function& function : Functions()) {
        results.push_back(arguments.NewResult(function, {arguments.shape(), layout}));
      }
      Sequence all(device);
      all.Record([&] {
        for (size_t i = 0; i < results.size(); ++i) arguments.Run(Functions()[i], results[i]);
      });
      all.Run();
      for (size_t i = 0; i < results.size(); ++i) arguments.Check(Functions()[i], results[i]);
      arguments.CheckUnchanged();
    }
  }
}

TEST_P(MapTest, EveryGradientMatchesFiniteDifferences) {
  constexpr int64_t kCount = 200;
  const DType dtype = Has(kF64) ? kF64 : kF32;
  const std::array values = {RandomValues(kCount, dtype, -4, 6, 1),
                             RandomValues(kCount, dtype, -3, 6, 2)};
  const Values weights = RandomValues(kCount, dtype, 1, 2, 3);
  const auto upload = [&](const Values& each) {
    return Tensor::FromVector(device, each, {kCount}, dtype);
  };
  const std::array stored = {upload(values[0]), upload(values[1]), upload(weights)};
  std::vector<std::array<Tensor, 2>> leaves;
  Sequence all(device);
  all.Record([&] {
    for (const Function& function : Functions()) {
      const auto& [a, b] = leaves.emplace_back(
          std::array{stored[0].Detach().RequireGrad(), stored[1].Detach().RequireGrad()});
      if (function.gives != kTruth) Sum(function.run(a, b, {}) * stored[2]).Backward();
    }
  });
  all.Run();

  for (size_t which = 0; which < leaves.size(); ++which) {
    const Function& function = Functions()[which];
    for (int side = 0; side < 2 && function.gives != kTruth; ++side) {
      const Tensor gradient = leaves[which][side].grad();
      const Values actual = gradient.defined() ? gradient.ToVector<double>() : Values(kCount);
      for (int64_t i = 0; i < kCount; ++i) {
        constexpr long double kStep = 1e-7;
        const auto at = [&](long double step) {
          return function.reference(values[0][i] + (side == 0 ? step : 0),
                                    values[1][i] + (side == 1 ? step : 0));
        };
        const auto slope = static_cast<double>(weights[i] * (at(kStep) - at(-kStep)) / (2 * kStep));
        if (std::isnan(slope)) continue;  // Outside the function's domain.
        ASSERT_NEAR(actual[i], slope, (dtype == kF64 ? 1e-8 : 1e-4) * (1 + std::fabs(slope)))
            << function.name << " by argument " << side << " at " << values[0][i];
      }
    }
  }
}

TEST_P(MapTest, IntegersKeepAllTheirBits) {
  const int64_t large = (int64_t{1} << 60) + 1;
  const Tensor x = Tensor::FromVector<int64_t>(device, {large, -3}, {2});
  EXPECT_EQ((x * 3 + large).ToVector<int64_t>(), (std::vector<int64_t>{4 * large, large - 9}));
  EXPECT_EQ(Power(Slice(x, 0, 1, 2), 39).Item<int64_t>(), -4052555153018976267);
}

TEST_P(MapTest, FloorDivideAndRemainderArePythons) {
  constexpr int64_t kLeast = INT64_MIN;
  using Integers = std::vector<int64_t>;
  const Tensor a = Tensor::FromVector<int64_t>(device, {7, -7, 7, -7, 6, 5, kLeast, kLeast}, {8});
  const Tensor b = Tensor::FromVector<int64_t>(device, {2, 2, -2, -2, -3, 0, -1, 3}, {8});
  EXPECT_EQ(FloorDivide(a, b).ToVector<int64_t>(),
            (Integers{3, -4, -4, 3, -2, 0, kLeast, -3074457345618258603}));
  EXPECT_EQ(Remainder(a, b).ToVector<int64_t>(), (Integers{1, 1, -1, -1, 0, 0, 0, 1}));

  // 1 / 0.1F rounds to 10, though 0.1F goes into 1 only 9 times.
  const Tensor x = Tensor::FromVector<float>(device, {1, -7.5, 7.5, -1, 3}, {5}).RequireGrad();
  const Tensor y = Tensor::FromVector<float>(device, {0.1F, 2, -2, INFINITY, 0}, {5}).RequireGrad();
  EXPECT_TRUE(AreNear(FloorDivide(x, y).ToVector<double>(), {9, -4, -4, -1, INFINITY}));
  const Tensor rest = Remainder(x, y);
  EXPECT_TRUE(AreNear(rest.ToVector<double>(), {1 - 9 * double{0.1F}, 0.5, -0.5, INFINITY, NAN}));
  Sum(rest).Backward();
  EXPECT_TRUE(AreNear(x.grad().ToVector<double>(), Values(5, 1)));
  EXPECT_TRUE(AreNear(y.grad().ToVector<double>(), {-9, 4, 4, 1, -INFINITY}));
}

// Long enough, too, for the CPU to keep runs of primitives in registers.
LABELED_TEST_P(MapTest, FloatsFloorDivideAtEveryLength, label::kSmallWorkGroups) {
  for (const DType dtype : {kF32, kF64}) {
    if (!Has(dtype)) continue;
    for (const int64_t length : {63, 65, 129, 1101}) {
      const Values a = RandomValues(length, kBF16, -99, 99, 1);
      const Values b = RandomValues(length, kBF16, -9, 9, 2);
      Values quotients;
      Values rests;
      for (int64_t i = 0; i < length; ++i) {
        quotients.push_back(std::floor(a[i] / b[i]));
        rests.push_back(RoundTo(dtype, a[i] - b[i] * quotients.back()));
      }
      const Tensor x = Guarded(device, {length}, dtype, kShifted, a).tensor;
      const Tensor y = Guarded(device, {length}, dtype, kShifted, b).tensor;
      EXPECT_TRUE(AreNear(FloorDivide(x, y).ToVector<double>(), quotients)) << length;
      EXPECT_TRUE(AreNear(Remainder(x, y).ToVector<double>(), rests)) << length;
    }
  }
}

TEST_P(MapTest, ExactValuesAndTheSignsOfZerosAreKept) {
  struct Case {
    const char* name;
    Tensor (*run)(const Tensor& x, const Tensor& out);
    Values x;
    Values y;
  };
  constexpr double kPi = std::numbers::pi;
  const Values zeros = {0, -0.0};
  const std::vector<Case> cases = {
      {"Cos", Cos, {0, -0.0, kPi, -2 * kPi}, {1, 1, -1, 1}},
      {"Sin", Sin, {0, -0.0, kPi / 2, -kPi / 2}, {0, -0.0, 1, -1}},
      {"Exp", Exp, {0, -0.0, -INFINITY}, {1, 1, 0}},
      {"Expm1", Expm1, {0, -0.0, -INFINITY}, {0, -0.0, -1}},
      {"Log", Log, {1, 0, -0.0}, {0, -INFINITY, -INFINITY}},
      {"Log1p", Log1p, zeros, zeros},
      {"Sqrt", Sqrt, zeros, zeros},
      {"Tanh", Tanh, {0, -0.0, INFINITY}, {0, -0.0, 1}},
      {"Erf", Erf, {0, -0.0, -INFINITY}, {0, -0.0, -1}},
      {"Floor", Floor, {0, -0.0, 0.5}, {0, -0.0, 0}},
      {"Ceil", Ceil, {0, -0.0, -0.5}, {0, -0.0, -0.0}},
      {"Round", Round, {0, -0.0, -0.25, -0.5, 0.5}, {0, -0.0, -0.0, -0.0, 0}},
      {"Remainder",
       [](const Tensor& x, const Tensor& out) { return Remainder(x, -2, out); },
       {0, 4, -4},
       {-0.0, -0.0, -0.0}},
      {"FloorDivide",
       [](const Tensor& x, const Tensor& out) { return FloorDivide(x, -2, out); },
       {0, -0.0, -1},
       {-0.0, 0, 0}}};
  // All take one argument, so that a Sequence makes one kernel of them.
  Values x;
  for (const Case& each : cases) x.insert(x.end(), each.x.begin(), each.x.end());
  const size_t period = x.size();
  while (x.size() < 3 * period) x.push_back(x[x.size() - period]);  // A chain's round, and a tail.
  for (const DType dtype : {kF32, kF64}) {
    if (!Has(dtype)) continue;
    const Tensor argument = Tensor::FromVector(device, x, {std::ssize(x)}, dtype);
    std::vector<Tensor> results;
    Sequence all(device);
    all.Record([&] {
      for (const Case& each : cases) results.push_back(each.run(argument, {}));
    });
    all.Run();
    for (size_t which = 0, first = 0; which < cases.size(); first += cases[which++].x.size()) {
      const Case& each = cases[which];
      const Values y = results[which].ToVector<double>();
      for (size_t i = 0; i < 3 * each.y.size(); ++i) {
        const double actual = y[first + i / 3 + i % 3 * period];
        const double expected = each.y[i / 3];
        EXPECT_TRUE(actual == expected && std::signbit(actual) == std::signbit(expected))
            << each.name << " of " << ToString(dtype) << " " << each.x[i / 3] << " is " << actual
            << ", off by " << actual - expected;
      }
    }
  }
}

TEST_P(MapTest, AHugeAngleLeavesItsNeighboursAlone) {
  Values angles = RandomValues(64, kF32, -1e-3, 1e-3, 1);
  for (size_t i = 0; i < angles.size(); i += 5) angles[i] = 0x1p70;
  const Argument vector{{64}, kAligned, angles};
  for (const char* name : {"Sin", "Cos"}) Check(Named(name), kF32, vector, vector, vector);
}

// f16 rounds 0.1 down, and bf16 rounds it up.
TEST_P(MapTest, AHalfMeetsTheNumberThatItWasMadeFrom) {
  for (const DType dtype : {kF16, kBF16}) {
    const auto gradient = [&](const std::function<Tensor(const Tensor&)>& function) {
      const Tensor x = Tensor::FromVector(device, Values{-0.1, 0.1}, {2}, dtype).RequireGrad();
      function(x).Backward(Fill(Tensor(device, {2}, dtype), 1));
      return x.grad().ToVector<double>();
    };
    EXPECT_EQ(gradient([](const Tensor& x) { return Clip(x, -0.1, 0.1); }), (Values{1, 1}));
    EXPECT_EQ(gradient([](const Tensor& x) { return Maximum(x, 0.1); }), (Values{0, 0.5}));
    EXPECT_EQ(gradient([](const Tensor& x) { return Minimum(-0.1, x); }), (Values{0.5, 0}));
    const Tensor tenth = Fill(Tensor(device, {}, dtype), 0.1);
    EXPECT_EQ(Remainder(tenth, 0.1).Item<double>(), 0);
    EXPECT_EQ(FloorDivide(tenth, 0.1).Item<double>(), 1);
  }
}

LABELED_TEST_P(MapTest, EveryLengthHasARightTail, label::kOtherDrivers, label::kSmallWorkGroups) {
  std::vector<int64_t> lengths = {255, 256, 257, 511, 512, 513, 1023, 1024, 1025, 70001};
  for (int64_t length = 0; length <= 67; ++length) lengths.push_back(length);
  for (const int64_t length : lengths) {
    for (const char* name : {"Add", "Exp", "Erf"}) {
      const Argument vector{{length}, kAligned};
      Check(Named(name), kF32, vector, vector, vector);
    }
  }
}

LABELED_TEST_P(MapTest, BroadcastsOverAnyLayout, label::kOtherDrivers) {
  const Function& subtract = Named("Subtract");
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

// Large enough to go through local memory in squares, with ragged ones at both edges.
LABELED_TEST_P(MapTest, AnInputMayLieAcrossTheOutput, label::kOtherDrivers, label::kLoneWorkItems) {
  const Shape shape = {70, 3, 131};
  for (const DType dtype : {DType::kF32, DType::kBF16, DType::kI64}) {
    const Values x = RandomValues(shape.count(), DType::kI32, -100, 100, 1);
    const Values y = RandomValues(shape.count(), DType::kI32, -100, 100, 2);
    const Guarded across(device, {131, 3, 70}, dtype, Layout::kShifted, x);
    const Guarded sum(device, shape, dtype, Layout::kPitched, y);
    Add(sum.tensor, Permute(across.tensor, {2, 1, 0}), sum.tensor);
    Values expected = y;
    for (int64_t i = 0; i < shape.count(); ++i) {
      expected[i] += x[(i % 131 * 3 + i / 131 % 3) * 70 + i / 131 / 3];
    }
    EXPECT_TRUE(AreNear(sum.Read(), expected)) << ToString(dtype);
  }
}

LABELED_TEST_P(MapTest, WorksInPlace, label::kOtherDrivers) {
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

TEST_P(MapTest, AFactorOfZeroReadsNothing) {
  const Guarded x(device, {3}, kF32, kShifted, {NAN, INFINITY, 1});
  const Guarded y(device, {2, 3}, kF32, kStrided, {1, 2, 3, 4, 5, 6});
  Axpy(0, x.tensor, y.tensor);
  EXPECT_TRUE(AreNear(y.Read(), {1, 2, 3, 4, 5, 6}));
  Scale(0, x.tensor);
  EXPECT_TRUE(AreNear(x.Read(), {0, 0, 0}));
  Scale(-2, Axpy(0.5, Fill(x.tensor, 4), y.tensor));
  EXPECT_TRUE(AreNear(y.Read(), {-6, -8, -10, -12, -14, -16}));
}

// Large enough for the CPU to store around its cache, from an address aligned for that or not.
TEST_P(MapTest, ALargeOutputIsWrittenWhole) {
  constexpr int64_t kCount = (8 << 20) + 5;
  const Tensor counting = Arange(device, 0, kCount);
  for (const int64_t offset : {0, 1}) {
    const Tensor whole = Zeros(device, {offset + kCount + 1});
    Add(counting, offset, Slice(whole, 0, offset, -1));
    const std::vector<float> values = whole.ToVector<float>();
    for (int64_t i = 0; i < offset + kCount; ++i) ASSERT_EQ(values[i], i);
    EXPECT_EQ(values.back(), 0);
  }
}

CLEAT_ON_EVERY_DEVICE(MapTest);

}  // namespace
}  // namespace cleat::test
