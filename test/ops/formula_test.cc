#include <algorithm>
#include <cmath>
#include <functional>

#include "support/devices.h"

namespace cleat::test {
namespace {

using enum DType;
using ops::Expr;
using ops::Formula;
using Doubles = std::vector<double>;

class FormulaTest : public DeviceTest {
 protected:
  Tensor Vector(const Doubles& values, DType dtype = kF32) const {
    return Tensor::FromVector(device, values, {std::ssize(values)}, dtype);
  }

  // How many records the profile has for what `work` submits.
  static size_t OpsOf(Device& profiled, const std::function<void()>& work) {
    profiled.TakeProfile();
    work();
    return profiled.TakeProfile().size();
  }
};

TEST_P(FormulaTest, AnActivationOfYourOwnHasABackwardPass) {
  const Doubles values = {-2, 0, 0.5, 3};
  const Tensor x = Vector(values);
  const Tensor y(device, x.shape());
  const Tensor dx(device, x.shape());
  Formula f(y.shape());
  const Expr v = f.Input(x.view());
  const Expr mish = v * Tanh(Log1p(Exp(v)));
  f.Store(y.view(), mish);
  f.Store(dx.view(), Derivative(mish, v, v.Constant(2)));
  ops::Map(device, f);
  const auto plain = [](double p) { return p * std::tanh(std::log1p(std::exp(p))); };
  for (size_t i = 0; i < values.size(); ++i) {
    EXPECT_NEAR(y.ToVector<double>()[i], plain(values[i]), 1e-6);
    EXPECT_NEAR(dx.ToVector<double>()[i],
                (plain(values[i] + 1e-6) - plain(values[i] - 1e-6)) / 1e-6, 1e-5);
  }
}

TEST(Formula, EveryPrimitivesDerivativeMatchesFiniteDifferences) {
  const auto device = OpenDevice("cpu");
  const Tensor x = Tensor::FromVector<double>(device, {0.3, 0.9, 1.7, 2.6}, {4});
  const std::vector<std::function<Expr(Expr)>> functions = {
      [](Expr p) { return p; },
      [](Expr p) { return p.Constant(3); },
      [](Expr p) { return Abs(-p + 1) * Floor(p) + IsLess(p, 1) + IsEqual(p, 1); },
      [](Expr p) { return Sqrt(p) - Exp(p) * Expm1(p) + Log(p) / Log1p(p); },
      [](Expr p) { return Sin(p) * Cos(p * p) + Tanh(p) * Erf(p) - Sigmoid(p); },
      [](Expr p) { return Modulo(7 * p, p + 1) + Power(p, p + 1) + Power(2, p); },
      [](Expr p) { return Maximum(p, 1 / p) + Minimum(p * p, 2) + Maximum(p, p); },
      [](Expr p) { return Select(IsLess(p, 1), p * p, -p) + Convert(p, kI32) * p; },
      [](Expr p) { return ops::Gelu(p) + ops::Silu(p) * ops::Softplus(p); },
  };
  for (size_t i = 0; i < functions.size(); ++i) {
    const Tensor slopes(device, {4}, kF64);
    const Tensor differences(device, {4}, kF64);
    Formula f({4});
    const Expr p = f.Input(x.view());
    f.Store(slopes.view(), Derivative(functions[i](p), p, p.Constant(1)));
    f.Store(differences.view(), (functions[i](p + 1e-6) - functions[i](p - 1e-6)) / 2e-6);
    ops::Map(device, f);
    EXPECT_LT(Max(Abs(slopes - differences)).Item<double>(), 1e-6) << "function " << i;
  }
}

TEST_P(FormulaTest, MixedTypesLoseNothing) {
  const int64_t large = (int64_t{1} << 53) + 1;
  const Tensor wide = Tensor::FromVector<int64_t>(device, {large, -large}, {2});
  const Tensor tiny = Vector({0.25, 0});
  const Tensor halves(device, {2});
  const Tensor chosen(device, {2}, kI64);
  const Tensor whole(device, {2}, kI64);
  const Tensor roots(device, {2});
  Formula f({2});
  f.Store(halves.view(), f.Position() * 0.5 + f.Input(tiny.view()));
  f.Store(chosen.view(), Select(f.Input(tiny.view()), f.Input(wide.view()), 7));
  f.Store(whole.view(), 0x1p40 + 1);
  f.Store(roots.view(), Sqrt(f.Position() * 9));
  ops::Map(device, f);
  EXPECT_EQ(halves.ToVector<double>(), (Doubles{0.25, 0.5}));
  EXPECT_EQ(chosen.ToVector<int64_t>(), (std::vector<int64_t>{large, 7}));
  EXPECT_EQ(whole.ToVector<double>(), Doubles(2, 0x1p40 + 1));
  EXPECT_NEAR(roots.ToVector<double>()[1], 3, 1e-6);
  if (!Has(kF64)) return;
  const Tensor exact = Vector({1 + 1e-12, 0}, kF64);
  Formula g({2});
  g.Store(exact.view(), g.Input(tiny.view()) + g.Input(exact.view()) + 0.1);
  ops::Map(device, g);
  EXPECT_EQ(exact.ToVector<double>(), (Doubles{0.25 + (1 + 1e-12) + 0.1, 0.1}));
}

TEST_P(FormulaTest, FeedsAReduction) {
  const Tensor x = Reshape(Vector({1, 2, 3, 4, 5, 6}), {2, 3});
  const Tensor columns(device, {3});
  const Tensor rows(device, {2, 1});
  Formula f(x.shape());
  const Expr v = f.Input(x.view());
  const Expr square = v * v;
  const Expr placed = v * f.Position();
  ops::Reduce(device, ops::ReduceOp::kSum, square, columns.view());
  ops::Reduce(device, ops::ReduceOp::kMean, placed, rows.view(), /*correction=*/1);
  EXPECT_EQ(columns.ToVector<double>(), (Doubles{17, 29, 45}));
  EXPECT_EQ(rows.ToVector<double>(), (Doubles{4, 31}));
  EXPECT_ERROR(InvalidArgument,
               ops::Reduce(device, ops::ReduceOp::kSum, square, Tensor(device, {2}).view()),
               "Reduce", "[2] does not broadcast to [2, 3]");
}

TEST_P(FormulaTest, IsAProductsEpilogueInItsOwnLaunch) {
  const auto profiled = Reopen("profiling: true");
  const Tensor a = FillNormal(Tensor(profiled, {2, 8, 4}));
  const Tensor b = FillNormal(Tensor(profiled, {4, 12}));
  const Tensor bias = FillNormal(Tensor(profiled, {12}));
  const Tensor y(profiled, {2, 8, 12});
  const auto fused = [&] {
    ops::MatMul(profiled, {a.view(), b.view()}, [&](Formula& f, Expr product) {
      f.Store(y.view(), ops::Relu(product + f.Input(bias.view())));
    });
  };
  const std::vector<float> wanted = Relu(MatMul(a, b) + bias).ToVector<float>();
  Sequence recorded(profiled);
  recorded.Record(fused).Describe();
  Stream stream(profiled);
  for (const auto& way : std::vector<std::function<void()>>{fused, [&] { recorded.Run(); }}) {
    Fill(y, 0);
    const StreamScope scope(stream);
    EXPECT_EQ(OpsOf(*profiled, way), 1U);
    EXPECT_EQ(y.ToVector<float>(), wanted);
  }
}

TEST(Formula, IsAConvolutionsEpilogueAndMayOverwriteItsInput) {
  const auto device = OpenDevice("cpu");
  const Tensor x = FillNormal(Tensor(device, {2, 3, 4, 4}));
  const Tensor weight = FillNormal(Tensor(device, {3, 3, 3, 3}));
  const Tensor bias = FillNormal(Tensor(device, {3}));
  const std::vector<float> wanted = (Conv2d(x, weight, bias, {.padding = 1}) + x).ToVector<float>();
  for (const Tensor& y : {Tensor(device, x.shape()), x}) {
    ops::Conv2d(device, {x.view(), weight.view(), bias.view()},
                [&](Formula& f, Expr sums) { f.Store(y.view(), sums + f.Input(x.view())); },
                {.padding = 1});
    EXPECT_EQ(y.ToVector<float>(), wanted);
  }
}

TEST_P(FormulaTest, AListOfThemSharesLaunchesAndKeepsItsOrder) {
  const auto profiled = Reopen("profiling: true");
  const Tensor arena = Arange(profiled, 0, 40);
  const auto scaled = [&](int64_t to, int64_t from, int64_t count, double factor) {
    Formula f({count});
    f.Store(arena.view().Sliced(0, to, to + count),
            f.Input(arena.view().Sliced(0, from, from + count)) * factor);
    return f;
  };
  Doubles wanted = arena.ToVector<double>();
  std::vector<Formula> apart;
  for (int64_t size = 1, begin = 0; size <= 8; begin += size++) {
    apart.push_back(scaled(begin, begin, size, static_cast<double>(size)));
    for (int64_t i = begin; i < begin + size; ++i) wanted[i] *= static_cast<double>(size);
  }
  EXPECT_EQ(OpsOf(*profiled, [&] { ops::Map(profiled, apart); }), 1U);
  EXPECT_EQ(arena.ToVector<double>(), wanted);

  // The second reads what the first writes, and the third overwrites what the first reads.
  ops::Map(profiled, std::vector{scaled(0, 38, 2, 2), scaled(4, 1, 1, 3), scaled(39, 37, 1, 1)});
  EXPECT_EQ(Slice(arena, 0, 0, 5, 4).ToVector<double>(), (Doubles{76, 39 * 6}));
}

TEST_P(FormulaTest, ReadsAndStoresInterleavedHalvesOfOneMatrix) {
  const Tensor x = Reshape(Vector({1, 2, 3, 4, 5, 6, 7, 8}), {2, 4});
  const ops::View left = x.view().Sliced(1, 0, 2);
  const ops::View right = x.view().Sliced(1, 2, 4);
  Formula f({2, 2});
  const Expr a = f.Input(left);
  const Expr b = f.Input(right);
  f.Store(left, -b);
  f.Store(right, a);
  ops::Map(device, f);
  Sequence(device).Record([&] { ops::Map(device, std::vector{f, f}); }).Run();
  EXPECT_EQ(x.ToVector<double>(), (Doubles{3, 4, -1, -2, 7, 8, -5, -6}));
  const Tensor y(device, {2, 2});
  f.Store(y.view(), f.Input(x.view().Sliced(1, 1, 3)));
  EXPECT_ERROR(InvalidArgument, ops::Map(device, f), "overlaps");
}

TEST_P(FormulaTest, KeepsItsBlocksAlive) {
  const Tensor y(device, {2});
  Formula f({2});
  f.Store(y.view(), f.Input(Vector({1, 2}).view()) * f.Position().Constant(1.5));
  const Tensor other = Vector({7, 7});  // Or this would get that memory.
  ops::Map(device, f);
  EXPECT_EQ(y.ToVector<double>(), (Doubles{1.5, 3}));
}

TEST(Formula, ValuesThatItDoesNotUseMisleadNoFusion) {
  const auto device = OpenDevice("cpu");
  const Tensor x = ChannelsLast(FillNormal(Tensor(device, {1, 2, 2, 2})));
  const Tensor z = Reshape(Arange(device, 0, 8), x.shape());
  const Tensor y = x + 0;
  const Tensor weight = Zeros(device, {2, 2, 1, 1});
  ops::Conv2d(device, {x.view(), weight.view()},
              [&](Formula& f, Expr) { f.Store(y.view(), f.Input(z.view())); });
  EXPECT_EQ(y.ToVector<float>(), z.ToVector<float>());

  const Tensor rows = Reshape(z, {2, 4});
  const Tensor ones = Fill(Tensor(device, {2, 4}), 1);
  const Tensor sum(device, {2, 4});
  Tensor normal;
  Sequence(device)
      .Record([&] {
        Formula f(sum.shape());
        const Expr a = f.Input(rows.view());
        f.Input(ones.view());
        f.Store(sum.view(), a + a);
        ops::Map(device, f);
        normal = LayerNorm(sum);
      })
      .Run();
  EXPECT_EQ(sum.ToVector<float>(), (rows * 2).ToVector<float>());
}

TEST(Formula, AnEpilogueCannotRunAheadOfItsOp) {
  const auto device = OpenDevice("cpu");
  const Tensor a = Identity(device, 2);
  const Tensor sums(device, {2});
  const auto reduces = [&](Formula&, Expr product) {
    ops::Reduce(device, ops::ReduceOp::kSum, product, sums.view());
  };
  EXPECT_ERROR(InvalidArgument, ops::MatMul(device, {a.view(), a.view()}, reduces),
               "only with its op");
}

TEST(Formula, MistakesAreRefusedByName) {
  const auto device = OpenDevice("cpu");
  const Tensor x = Zeros(device, {2, 3});
  Formula f({2, 3});
  Formula other({2, 3});
  const Expr v = f.Input(x.view());
  EXPECT_ERROR(InvalidArgument, ops::Map({device, "Mine"}, f), "Mine", "stores nothing");
  EXPECT_ERROR(InvalidArgument, v + other.Input(x.view()), "one formula");
  EXPECT_ERROR(InvalidArgument, other.Store(x.view(), v), "its own values");
  EXPECT_ERROR(InvalidArgument, Expr() + 1, "no value");
  EXPECT_ERROR(InvalidArgument, ops::Maximum(1, 2), "must be an Expr");
  EXPECT_ERROR(InvalidArgument, f.Input({}), "must be given");
  EXPECT_ERROR(InvalidArgument, f.Input(x.view(), kI64), "got i64 for f32");
  EXPECT_ERROR(InvalidArgument, f.Input(x.view(), kBF16), "got bf16");
  EXPECT_ERROR(InvalidArgument, f.Input(x.view().Transposed()), "does not broadcast");
  EXPECT_ERROR(InvalidArgument, f.Store(x.view().Selected(0, 0), v), "must have shape [2, 3]");
  EXPECT_ERROR(InvalidArgument, ops::Map(std::shared_ptr<Device>(), f), "the device is null");
  Expr sum = v;
  for (int i = 0; i < 100; ++i) sum = sum * i;
  f.Store(x.view(), sum);
  EXPECT_ERROR(Unsupported, ops::Map(device, f), "100 numbers", "split it");
}

TEST(Formula, ARecordedOpKeepsItsName) {
  const auto device = OpenDevice("cpu");
  const Tensor x = Zeros(device, {3});
  Sequence sequence(device);
  sequence.Record([&] { ops::Fill({device, std::string(40, 'n')}, x.view(), 2); });
  EXPECT_TRUE(MessageHas(sequence.Describe(), {std::string(40, 'n')}));
}

TEST_P(FormulaTest, FillReachesTheHostsMemory) {
  for (const Place place : {Place::kPinned, Place::kHost}) {
    for (const DType dtype : {kF32, kBF16, kI64, kBool}) {
      const Tensor x = Fill(Tensor(device, {2, 3}, dtype, place), 0);
      Sequence sequence(device);
      sequence.Record([&] { Fill(Slice(x, 1, 0, 3, 2), 2.5); }).Run();
      const double value = IsFloating(dtype) ? 2.5 : dtype == kBool ? 1 : 2;
      EXPECT_EQ(x.ToVector<double>(), (Doubles{value, 0, value, value, 0, value}));
    }
  }
}

CLEAT_ON_EVERY_DEVICE(FormulaTest);

}  // namespace
}  // namespace cleat::test
