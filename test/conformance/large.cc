// Past 2^31 elements and 4 GiB, where an index of 32 bits would wrap.
#include "conformance/harness.h"

namespace cleat::test {
namespace {

using enum DType;

class LargeTest : public DeviceTest {
 protected:
  void SetUp() override {
    if (device->memory_stats().limit < (size_t{32} << 30))
      GTEST_SKIP() << "needs a device with 32 GiB";
  }

  static constexpr int64_t kRows = (1 << 21) + 3;
  static constexpr int64_t kColumns = 1024;

  static Tensor LastRow(const Tensor& x) { return Slice(x, 0, kRows - 1, kRows); }
  static Values Row(double value) { return Values(kColumns, value); }

  // Ones, but for a last row of threes.
  Tensor Marked(DType dtype) const {
    Tensor x = Fill(Tensor(device, {kRows, kColumns}, dtype), 1);
    Fill(LastRow(x), 3);
    return x;
  }
};

TEST_P(LargeTest, MapsAndReductionsReachTheEnd) {
  const Tensor x = Marked(kI32);
  Add(x, Fill(Tensor(device, {kColumns}, kI32), 1), x);
  EXPECT_EQ(Sum(x).Item<int64_t>(), 2 * (kRows + 1) * kColumns);
  EXPECT_EQ(Sum(x, 0).ToVector<double>(), Row(2 * (kRows + 1)));
  EXPECT_EQ(LastRow(Sum(x, 1)).Item<int64_t>(), 4 * kColumns);
  EXPECT_EQ(ArgMax(x).Item<int64_t>(), (kRows - 1) * kColumns);
  const Tensor turned = Copy(Tensor(device, {kColumns, kRows}, kBF16), Transpose(x));
  EXPECT_EQ(LastRow(Transpose(turned)).ToVector<double>(), Row(4));
  EXPECT_EQ(Min(turned).Item<int>(), 2);
}

TEST_P(LargeTest, CopiesAndIndicesReachTheEnd) {
  const Tensor x = Marked(kBF16);
  const Tensor host = Copy(Tensor(device, x.shape(), kBF16, Place::kHost), x);
  EXPECT_EQ(LastRow(host).ToVector<double>(), Row(3));
  Copy(Fill(x, 0), host);
  const Tensor last = Tensor::FromVector<int64_t>(device, {kRows - 1}, {1});
  EXPECT_EQ(Take(Copy(Tensor(device, x.shape(), kBF16), x), 0, last).ToVector<double>(), Row(3));
  FillUniform(x, 4, 8);
  EXPECT_GE(Min(x).Item<float>(), 4);
  EXPECT_NE(LastRow(x).ToVector<double>(), Slice(x, 0, 2, 3).ToVector<double>());
}

TEST_P(LargeTest, MatmulsAndRowsReachTheEnd) {
  for (const DType dtype : {kBF16, kF32}) {
    const Tensor x = Marked(dtype);
    EXPECT_EQ(LastRow(MatMul(x, Identity(device, kColumns, dtype))).ToVector<double>(), Row(3));
    Tensor fused;
    Sequence(device)
        .Record([&] { fused = Sum(Relu(MatMul(x, Identity(device, kColumns, dtype)) - 2), 0); })
        .Run();
    EXPECT_EQ(fused.ToVector<double>(), Row(1));
    const Tensor choice = Zeros(device, {kRows, 8}, dtype);
    Fill(LastRow(choice), 2);
    EXPECT_EQ(MatMul(Transpose(choice), x).ToVector<double>(), Values(8 * kColumns, 6));
    EXPECT_EQ(LastRow(Softmax(x, 1, x)).ToVector<double>(), Row(1.0 / kColumns));
  }
}

// CLBlast counts in ints.
TEST_P(LargeTest, SmallMatmulsAtTheEndAreRightInClblastToo) {
  for (const auto& chosen : {device, IsCpu() ? device : Reopen("opencl { gemm: CLBLAST }")}) {
    const Tensor x = Fill(Tensor(chosen, {kRows, kColumns}), 1);
    const Tensor identity = Identity(chosen, kColumns, kF32);
    Gemm(2, Slice(x, 0, kRows - 2, kRows - 1), identity, 1, LastRow(x));
    EXPECT_EQ(LastRow(x).ToVector<double>(), Row(3));
    const Tensor both_ends = Tensor::OverBlock(chosen, x.block(), {2, 1, kColumns}, kF32, 0,
                                               {(kRows - 1) * kColumns, kColumns, 1});
    EXPECT_EQ(
        Sum(MatMul(both_ends, Expand(identity, {2, kColumns, kColumns})), 0).ToVector<double>(),
        Row(4));
  }
}

CLEAT_ON_EVERY_DEVICE(LargeTest);

}  // namespace
}  // namespace cleat::test
