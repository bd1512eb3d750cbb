#include "support/devices.h"

namespace cleat::test {
namespace {

using enum DType;
using Floats = std::vector<float>;
using TensorTest = DeviceTest;

TEST_P(TensorTest, ViewsShareStorage) {
  const Tensor x = Tensor::FromVector<float>(device, {0, 1, 2, 3, 4, 5}, {2, 3});
  EXPECT_EQ(Transpose(x).ToVector<float>(), (Floats{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(Reshape(Transpose(x), {-1}).ToVector<float>(), (Floats{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(Reshape(x, {3, -1}).block(), x.block());
  EXPECT_EQ(Reshape(Transpose(x), {3, 1, 2}).block(), x.block());
  EXPECT_EQ(Permute(Expand(x, {2, -1, 3}), {2, 0, 1}).ToVector<float>(),
            (Floats{0, 3, 0, 3, 1, 4, 1, 4, 2, 5, 2, 5}));
  EXPECT_EQ((x - Mean(x, Kept(1))).ToVector<float>(), (Floats{-1, 0, 1, -1, 0, 1}));
  EXPECT_EQ(Slice(x, 0, 5, 9).shape(), (Shape{0, 3}));
  Fill(Slice(x, -1, -2, 99), 9);
  EXPECT_EQ(x.ToVector<float>(), (Floats{0, 9, 9, 3, 9, 9}));
}

// Prepared ops are cached, and each of these differs from one before it in a single respect.
TEST_P(TensorTest, RepeatedOpsOnTheSameMemoryAreToldApart) {
  const Tensor x = Tensor::FromVector<float>(device, {1, 2, 3, 4}, {2, 2});
  const Tensor y(device, {2, 2});
  const Tensor top = Slice(y, 0, 0, 1);
  for (int round = 0; round < 3; ++round) {
    EXPECT_EQ(Add(x, 1, y).ToVector<float>(), (Floats{2, 3, 4, 5}));
    EXPECT_EQ(Add(x, 2, y).ToVector<float>(), (Floats{3, 4, 5, 6}));
    EXPECT_EQ(Multiply(x, 2, y).ToVector<float>(), (Floats{2, 4, 6, 8}));
    EXPECT_EQ(Multiply(Transpose(x), 2, y).ToVector<float>(), (Floats{2, 6, 4, 8}));
    EXPECT_EQ(Multiply(y, 2, y).ToVector<float>(), (Floats{4, 12, 8, 16}));
    EXPECT_EQ(Multiply(Slice(x, 0, 0, 1), 2, top).ToVector<float>(), (Floats{2, 4}));
    EXPECT_EQ(Multiply(Slice(x, 0, 1, 2), 2, top).ToVector<float>(), (Floats{6, 8}));
    const Tensor pair = Reshape(top, {2});
    EXPECT_EQ(Sum(x, 0, pair).ToVector<float>(), (Floats{4, 6}));
    EXPECT_EQ(Sum(x, 1, pair).ToVector<float>(), (Floats{3, 7}));
    EXPECT_EQ(Mean(x, 1, pair).ToVector<float>(), (Floats{1.5, 3.5}));
    EXPECT_EQ(Max(x, 1, pair).ToVector<float>(), (Floats{2, 4}));
    // The driver may give new memory the handle or address of this.
    EXPECT_EQ((Fill(Tensor(device, {2}), round) + 1).ToVector<int>(), std::vector(2, round + 1));
    device->TrimMemory();
  }
}

TEST_P(TensorTest, TypesPromote) {
  const auto of = [&](DType dtype) { return Tensor(device, {0}, dtype); };
  EXPECT_EQ((of(kU8) + of(kI32)).dtype(), kI32);
  EXPECT_EQ((of(kI64) + of(kBF16)).dtype(), kBF16);
  EXPECT_EQ((of(kF16) + of(kBF16)).dtype(), kF32);
  EXPECT_EQ((of(kBF16) * 0.5).dtype(), kBF16);
  EXPECT_EQ((of(kI32) * 2).dtype(), kI32);
  EXPECT_EQ((of(kI32) * 0.5).dtype(), kF32);
  EXPECT_EQ((of(kU8) / 255).dtype(), kF32);
  EXPECT_EQ(Sum(of(kBool)).dtype(), kI64);
  EXPECT_EQ(Mean(Tensor::FromVector<int32_t>(device, {1, 2}, {2})).Item<float>(), 1.5);
}

TEST_P(TensorTest, ANumberIsComparedInTheTensorsType) {
  for (const DType dtype : {kF32, kF16, kBF16}) {
    EXPECT_TRUE(Equal(Fill(Tensor(device, {}, dtype), 0.1), 0.1).Item<bool>());
  }
}

TEST_P(TensorTest, AnOutOfAnotherTypeGetsTheResultConverted) {
  const auto of = [&](double value, DType dtype) {
    return Fill(Tensor(device, {1, 1}, dtype), value);
  };
  const Tensor out(device, {1, 1}, kI32);
  EXPECT_EQ(Add(of(200, kU8), of(100, kU8), out).Item<int>(), 44);
  EXPECT_EQ(Add(of(1, kBool), of(1, kBool), out).Item<int>(), 1);
  EXPECT_EQ(MatMul(of(1.5, kF32), of(3, kF32), out).Item<int>(), 4);
  EXPECT_EQ(Linear(of(0.6, kF32), of(1, kF32), Reshape(of(0.6, kF32), {1}), out).Item<int>(), 1);
}

TEST_P(TensorTest, EightAxesAreEnough) {
  const Tensor a = Fill(Tensor(device, {2, 2, 2, 2, 2, 2, 2, 2}), 1);
  const Tensor b = Fill(Tensor(device, {2, 1, 2, 1, 2, 1, 2, 1}), 1);
  Tensor sum;
  Sequence(device).Record([&] { sum = Sum(a + b); }).Run();
  EXPECT_EQ(sum.Item<float>(), 512);
  EXPECT_EQ(Sum(Permute(a, {7, 6, 5, 4, 3, 2, 1, 0})).Item<float>(), 256);
  EXPECT_EQ(Sum(a, Axes(Shape{})).ToVector<float>(), Floats(256, 1));
  EXPECT_EQ(MatMul(a, Fill(Tensor(device, {2}), 3)).ToVector<float>(), Floats(128, 6));
  EXPECT_ERROR(InvalidArgument, Take(a, 0, Zeros(device, {1, 1}, kI64)), "Take", "8 axes");
}

TEST_P(TensorTest, MistakesNameTheFunctionAndBothOperandsAndWriteNothing) {
  const Tensor x = Fill(Tensor(device, {2, 3}), 1);
  const Tensor square = Fill(Tensor(device, {3, 3}), 1);
  EXPECT_ERROR(InvalidArgument, Add(x, square, x), "Add", "[2, 3] and [3, 3]");
  EXPECT_ERROR(InvalidArgument, Relu(square, x), "Relu", "[3, 3], got [2, 3]");
  EXPECT_ERROR(InvalidArgument, MatMul(square, x, x), "MatMul", "[3, 3] and [2, 3]");
  EXPECT_ERROR(InvalidArgument, MatMul(x, Cast(square, kBF16)), "f32[2, 3] and bf16[3, 3]");
  EXPECT_ERROR(InvalidArgument, MatMul(x, square, x), "overlaps");
  EXPECT_ERROR(InvalidArgument, Relu(Transpose(square), square), "overlaps");
  EXPECT_ERROR(InvalidArgument, Copy(x, square), "Copy", "f32[3, 3] and f32[2, 3]");
  EXPECT_ERROR(InvalidArgument, Add(x, Zeros(OpenDevice("cpu"), {3}), x), "share a device");
  EXPECT_ERROR(InvalidArgument, Linear(x, square, x), "Linear", "bias of shape [3]");
  EXPECT_ERROR(InvalidArgument, CrossEntropy(x, Zeros(device, {3}, kI64)), "f32[2, 3]", "i64[3]");
  EXPECT_ERROR(InvalidArgument, Sum(x, 2), "Sum", "no axis 2");
  EXPECT_ERROR(InvalidArgument, Sum(x, {1, -1}), "given twice");
  EXPECT_ERROR(InvalidArgument, Reshape(x, {4, -1}), "[4, -1] from [2, 3]");
  EXPECT_ERROR(InvalidArgument, Relu(Tensor()), "Relu", "undefined");
  EXPECT_ERROR(InvalidArgument, x.Item<float>(), "one element");
  EXPECT_ERROR(InvalidArgument, FillBernoulli(x, 2), "[0, 1]");
  EXPECT_ERROR(InvalidArgument, Tensor::FromVector<float>(device, {1}, {2}),
               "needs 2 values, got 1");
  const Tensor indices = Zeros(device, {3, 1}, kI64);
  EXPECT_ERROR(InvalidArgument, MatMul(Expand(x, {2, 2, 3}), Expand(square, {3, 3, 3})), "MatMul",
               "[2, 2, 3] and [3, 3, 3]");
  EXPECT_ERROR(InvalidArgument, Dot(Reshape(x, {6}), Reshape(square, {9})), "Dot",
               "f32[6] and f32[9]");
  EXPECT_ERROR(InvalidArgument, Outer(x, square), "Outer", "f32[2, 3] and f32[3, 3]");
  EXPECT_ERROR(InvalidArgument, Axpy(0, square, x), "Axpy", "[3, 3]", "[2, 3]");
  EXPECT_ERROR(InvalidArgument, Concatenate({x, square}, 1), "Concatenate",
               "f32[2, 3] and f32[3, 3]");
  EXPECT_ERROR(InvalidArgument, Concatenate({x}, 0, x), "Concatenate", "overlaps");
  EXPECT_ERROR(InvalidArgument, Concatenate({square, square}, 0, Expand(Slice(x, 0, 0, 1), {6, 3})),
               "must not overlap");
  EXPECT_ERROR(InvalidArgument, Pad(x, {{1, 1}}), "Pad", "2 pairs");
  EXPECT_ERROR(InvalidArgument, Pad(x, {{0, 0}, {-1, 1}}), "Pad", "-1 and 1");
  EXPECT_ERROR(InvalidArgument, Gather(x, 1, indices), "Gather", "i64[3, 1]", "f32[2, 3]");
  EXPECT_ERROR(InvalidArgument, Take(x, 0, square), "Take", "integers");
  EXPECT_ERROR(InvalidArgument, ScatterAdd(Zeros(device, {2, 3}), 0, square, square, x),
               "ScatterAdd", "integers");
  EXPECT_ERROR(InvalidArgument, SquaredError(x, square), "SquaredError", "f32[2, 3] and f32[3, 3]");
  EXPECT_ERROR(InvalidArgument, SquaredError(x, x, {Zeros(device, {3})}), "f32[3]", "[2, 3]");
  EXPECT_ERROR(InvalidArgument, Expand(x, {3, 3}), "Expand", "[2, 3]", "[3, 3]");
  EXPECT_ERROR(InvalidArgument, Permute(x, {1, -1}), "Permute", "[1, -1]");
  EXPECT_ERROR(InvalidArgument, Softmax(x, 2, x), "Softmax", "no axis 2");
  EXPECT_ERROR(InvalidArgument, Norm(x, {}, 3), "Norm", "1 or 2");
  EXPECT_ERROR(InvalidArgument, Dropout(x, -1, x), "Dropout", "[0, 1]");
  EXPECT_ERROR(InvalidArgument, Arange(device, 0, 1, 0), "Arange", "other than 0");
  EXPECT_ERROR(InvalidArgument, Arange(device, 0, 2, 0.5, kI32), "Arange", "whole");
  EXPECT_ERROR(InvalidArgument, FillHeNormal(Reshape(x, {6})), "FillHeNormal", "f32[6]");
  EXPECT_ERROR(InvalidArgument, ArithmeticScope{kBF16}, "f32 or f64", "bf16");
  EXPECT_EQ(x.ToVector<float>(), Floats(6, 1));
}

TEST_P(TensorTest, ATensorOverABlockMustFitTheBlockNotItsBuffer) {
  Block* block = device->NewBlock(15 * sizeof(float));
  EXPECT_ERROR(InvalidArgument, Tensor::OverBlock(device, block, {4, 4}, kF32), "does not fit",
               "60 bytes");
  EXPECT_ERROR(InvalidArgument, Tensor::OverBlock(device, block, {3}, kF32, 0, {INT64_MAX}),
               "does not fit");
  EXPECT_ERROR(InvalidArgument, Tensor::OverBlock(device, block, {3}, kF32, 5, {-1}), "negative");
  EXPECT_ERROR(InvalidArgument, Fill(Tensor::OverBlock(device, block, {2, 2}, kF32, 0, {1, 1}), 0),
               "must not overlap");
}

CLEAT_ON_EVERY_DEVICE(TensorTest);

}  // namespace
}  // namespace cleat::test
