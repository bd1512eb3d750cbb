#include <utility>

#include "support/devices.h"

namespace cleat::test {
namespace {

using enum DType;
using Floats = std::vector<float>;

// Derivatives are written once for all devices, so the CPU's f64 checks them.
TEST(Autograd, TheSeedMayBeAGradientThatThePassAddsTo) {
  const Tensor x = Zeros(OpenDevice("cpu"), {2}).RequireGrad();
  x.SetGrad(Tensor::FromVector(x.device(), std::vector<double>{1, 10}, {2}, DType::kF32));
  (x + Slice(x, 0, 0, 1) + x + x).Backward(x.grad());
  EXPECT_EQ(x.grad().ToVector<double>(), (std::vector<double>{15, 40}));
}

TEST(Autograd, EveryDerivativeMatchesFiniteDifferences) {
  using Inputs = std::vector<Tensor>;
  const auto device = OpenDevice("cpu");
  const Tensor labels = Tensor::FromVector<int64_t>(device, {2, 0}, {2});
  const Tensor indices = Tensor::FromVector<int64_t>(device, {2, 0, 2, -1}, {2, 2});
  const Tensor rows = Tensor::FromVector<double>(device, {0.5, 3}, {2});
  const std::vector<std::pair<std::vector<Shape>, std::function<Tensor(const Inputs&)>>> cases = {
      {{{2, 3}, {3}}, [](const Inputs& x) { return x[0] + x[1]; }},
      {{{2, 7}}, [](const Inputs& x) { return Slice(x[0], 1, 1, 7, 4); }},
      // The sum hands one tensor to both of its operands, and slices must not add into that.
      {{{2, 3}, {2, 3}},
       [](const Inputs& x) {
         const Tensor a = Exp(x[0]);
         const Tensor b = Exp(x[1]);
         const Tensor parts = Slice(a, 1, 0, 1) * Slice(a, 0, 1, 2) * Slice(x[0], 1, 2, 3);
         return parts + (a + b);
       }},
      {{{3}},
       [](const Inputs& x) {
         return LayerNorm(x[0], {x[0], x[0]});
       }},
      {{{2, 2, 5}, {5}}, [](const Inputs& x) { return RmsNorm(x[0], {x[1]}) + x[0]; }},
      {{{1, 2, 3, 2}}, [](const Inputs& x) { return Attention(x[0], x[0], x[0]); }},
      {{{2, 3, 8}}, [](const Inputs& x) { return PackedAttention(x[0], 2, 1, {.causal = true}); }},
      {{{2, 3, 3}}, [](const Inputs& x) { return LowerTriangle(x[0]) - UpperTriangle(x[0], 1); }},
      {{{5}, {5}}, [](const Inputs& x) { return AbsoluteError(x[0], x[1]); }},
      {{{2, 1}, {1, 3}}, [](const Inputs& x) { return 2 - (x[0] - x[1]); }},
      {{{2, 3}, {}}, [](const Inputs& x) { return x[0] * x[1] * x[0]; }},
      {{{3}, {2, 3}}, [](const Inputs& x) { return x[0] / x[1] + 1 / x[0]; }},
      {{{9}}, [](const Inputs& x) { return Relu(x[0] - 1) + Sqrt(x[0]) * Log(x[0]) + Exp(-x[0]); }},
      {{{2, 3, 4}},
       [](const Inputs& x) {
         return Sum(x[0], {0, 2}) * Mean(x[0]);
       }},
      {{{2, 3, 4}},
       [](const Inputs& x) {
         return Max(x[0], 1) + Min(x[0], {0, 1});
       }},
      {{{2, 6}},
       [](const Inputs& x) {
         return Slice(Reshape(Transpose(x[0]), {3, 4}), 1, 1, 3);
       }},
      {{{2, 3}, {3, 4}}, [](const Inputs& x) { return MatMul(x[0], x[1]); }},
      {{{3, 3}}, [](const Inputs& x) { return MatMul(x[0], Transpose(x[0])); }},
      {{{2, 3}, {4, 3}, {4}}, [](const Inputs& x) { return Linear(x[0], x[1], x[2]); }},
      {{{2, 3}}, [&](const Inputs& x) { return CrossEntropy(x[0], labels); }},
      {{{2, 3}},
       [&](const Inputs& x) {
         return CrossEntropy(x[0], labels, {rows, Reduction::kNone});
       }},
      {{{2, 3}, {2, 3}}, [&](const Inputs& x) { return SquaredError(x[0], x[1], {rows}); }},
      {{{2, 3}, {2, 3}},
       [&](const Inputs& x) { return SigmoidCrossEntropy(x[0] - 1, x[1] - 0.5, {rows}); }},
      {{{2, 3}}, [&](const Inputs& x) { return L1Penalty(x[0] - 1, rows) + L2Penalty(x[0]); }},
      {{{2, 3, 4}}, [](const Inputs& x) { return Softmax(x[0], 1) + LogSoftmax(x[0]); }},
      {{{2, 3, 4}},
       [](const Inputs& x) {
         return Variance(x[0], Kept({0, 2}), 1) * Max(x[0], Kept(0));
       }},
      {{{2, 3}}, [](const Inputs& x) { return Norm(x[0] - 1, 0, 1) * Norm(x[0], Kept(1)); }},
      {{{2, 1, 3}},
       [](const Inputs& x) {
         return Permute(Expand(x[0], {2, -1, 4, 3}), {3, 0, 1, 2});
       }},
      {{{2, 3}, {2, 1}},
       [](const Inputs& x) {
         return Pad(Concatenate({x[0], x[1], x[0]}, 1), {{1, 0}, {2, 3}}, 5);
       }},
      {{{3, 2}},
       [&](const Inputs& x) { return Take(x[0], 0, indices) * Gather(x[0], 0, indices); }},
      {{{3, 3}, {3, 2}}, [&](const Inputs& x) { return ScatterAdd(x[0], 1, indices, x[1]); }},
      {{{3}, {3}}, [](const Inputs& x) { return Outer(x[0], x[1]) * Dot(x[0], x[1]); }},
      {{{2, 4, 3}, {3}}, [](const Inputs& x) { return MatMul(x[0], x[1]); }},
      {{{4}, {2, 4, 3}}, [](const Inputs& x) { return MatMul(x[0], x[1]); }},
      {{{2, 4, 3}, {3, 5}}, [](const Inputs& x) { return MatMul(x[0], x[1]); }},
      {{{2, 1, 4, 3}, {3, 3, 2}}, [](const Inputs& x) { return MatMul(x[0], x[1]); }},
      {{{2, 2, 3}, {4, 3}, {4}}, [](const Inputs& x) { return Linear(x[0], x[1], x[2]); }},
      {{{3}, {4, 3}, {4}}, [](const Inputs& x) { return Linear(x[0], x[1], x[2]); }},
      {{{40}},
       [&](const Inputs& x) {
         device->SetRandSeed(1);
         return Dropout(x[0], 0.3);
       }},
      {{{3}}, [&](const Inputs& x) { return To(Exp(To(x[0], OpenDevice("cpu"))), device); }},
      {{{3}}, [](const Inputs& x) {
         const Tensor value = x[0].Detach();
         return WithGradient(value * value, x,
                             [=](const Tensor& dy) { return Inputs{2 * value * dy}; });
       }}};
  for (size_t index = 0; index < cases.size(); ++index) {
    const auto& function = cases[index].second;
    Inputs inputs;
    for (const Shape& shape : cases[index].first) {
      inputs.push_back(FillUniform(Tensor(device, shape, kF64), 0.5, 1.5).RequireGrad());
    }
    const Tensor weights = FillNormal(Tensor(device, function(inputs).shape(), kF64));
    const auto loss = [&] { return Sum(function(inputs) * weights); };
    loss().Backward();
    for (const Tensor& input : inputs) {
      const std::vector<double> gradient = input.grad().ToVector<double>();
      auto* values = static_cast<double*>(input.block()->mutable_data());
      for (size_t i = 0; i < gradient.size(); ++i) {
        constexpr double kStep = 1e-6;  // Truncation is about 1e-12, and rounding 1e-9.
        const double value = std::exchange(values[i], values[i] + kStep);
        const auto above = loss().Item<double>();
        values[i] = value - kStep;
        EXPECT_NEAR(gradient[i], (above - loss().Item<double>()) / (2 * kStep), 1e-7)
            << "case " << index;
        values[i] = value;
      }
    }
  }
}

TEST(Autograd, ALongChainNeedsNoDeepStack) {
  const Tensor x = Zeros(OpenDevice("cpu"), {}).RequireGrad();
  Tensor y = x;
  for (int i = 0; i < 200'000; ++i) y = Reshape(y, {});
  EXPECT_TRUE(y.requires_grad());
}

using AutogradTest = DeviceTest;

TEST_P(AutogradTest, GradientsAddUpUntilCleared) {
  const Tensor x = Tensor::FromVector<float>(device, {1, 2}, {2}).RequireGrad();
  EXPECT_FALSE(x.grad().defined());
  Sum(x * x).Backward();
  Sum(x).Backward();
  EXPECT_EQ(x.grad().ToVector<float>(), (Floats{3, 5}));
  x.ClearGrad();
  Max(x * 0).Backward();
  Max(x - x.Detach()).Backward();  // A tie.
  EXPECT_EQ(x.grad().ToVector<float>(), (Floats{0.5, 0.5}));
}

TEST_P(AutogradTest, AtAKinkTheSlopeIsPyTorchs) {
  const auto slope = [&](const std::function<Tensor(const Tensor&)>& function) {
    const Tensor x = Zeros(device, {1}).RequireGrad();
    function(x).Backward();
    return x.grad().Item<float>();
  };
  EXPECT_EQ(slope([](const Tensor& x) { return Relu(x); }), 0);
  EXPECT_EQ(slope([](const Tensor& x) { return Abs(x); }), 0);
  EXPECT_EQ(slope([](const Tensor& x) { return Norm(x); }), 0);
  EXPECT_EQ(slope([](const Tensor& x) { return Maximum(x, 0); }), 0.5);
  EXPECT_EQ(slope([](const Tensor& x) { return Clip(x, 0, 1); }), 1);
  EXPECT_EQ(slope([](const Tensor& x) { return Power(x, 0); }), 0);
  EXPECT_EQ(slope([](const Tensor& x) { return Power(0, x + 1); }), 0);
  EXPECT_EQ(slope([](const Tensor& x) { return GeluTanh(x + 1e30); }), 1);
}

TEST_P(AutogradTest, ABufferReceivesTheGradientInItsOwnPrecision) {
  const Tensor buffer(device, {1, 1});
  const Tensor weight = Fill(Tensor(device, {1, 1}, kBF16), 1).RequireGrad(buffer);
  Sum(Linear(Fill(Tensor(device, {257, 1}, kBF16), 1), weight)).Backward();
  EXPECT_EQ(buffer.Item<float>(), 257);  // Which bf16 cannot hold.
}

TEST_P(AutogradTest, MisuseIsRefused) {
  const Tensor x = Fill(Tensor(device, {2}), 1).RequireGrad();
  const Tensor other = Fill(Tensor(device, {2}), 2);
  const Tensor loss = Sum(x * other);
  Fill(other, 3);
  EXPECT_ERROR(InvalidArgument, loss.Backward(), "Multiply saved f32[2]", "written since");

  const Tensor once = Sum(x);
  once.Backward();
  EXPECT_ERROR(InvalidArgument, once.Backward(), "already freed");
  EXPECT_ERROR(InvalidArgument, (x * 2).Backward(), "one element");
  EXPECT_ERROR(InvalidArgument, Relu(x, other), "has no gradient");
  EXPECT_ERROR(InvalidArgument, Fill(x, 0), "has no gradient");
  EXPECT_ERROR(InvalidArgument, Cast(x, kI32).RequireGrad(), "floating-point");
  const NoGradScope no_grad;
  EXPECT_FALSE(Relu(x, other).requires_grad());
}

CLEAT_ON_EVERY_DEVICE(AutogradTest);

}  // namespace
}  // namespace cleat::test
