// Sums so long that one work-item takes more than 65,535 turns. llvmpipe ends loops there, so it
// alone may refuse them.
#include <cmath>

#include "conformance/harness.h"

namespace cleat::test {
namespace {

LABEL_THIS_FILE(label::kLlvmpipe);

class LongLoopTest : public DeviceTest {
 protected:
  Tensor Ones(const Shape& shape) const { return Fill(Tensor(device, shape), 1); }

  void ExpectRightOrRefused(const std::function<Tensor()>& compute, double expected) const {
    try {
      const Values result = compute().ToVector<double>();
      EXPECT_TRUE(AreNear(result, Values(result.size(), expected), 1e-3));
    } catch (const Unsupported& error) {
      EXPECT_TRUE(device->info().name.starts_with("llvmpipe")) << error.what();
      EXPECT_TRUE(MessageHas(error.what(), {"65,535 turns", "PoCL"}));
    }
    EXPECT_EQ(Sum(Ones({5})).Item<int>(), 5);
  }
};

TEST_P(LongLoopTest, MatmulsOfEveryProvider) {
  constexpr int64_t kLength = (1 << 20) + 4;
  for (const std::string& provider : device->info().gemm_providers) {
    if (provider == "TENSOR_CORES") continue;
    SCOPED_TRACE(provider);
    const auto forced = Reopen((IsCpu() ? "cpu { gemm: " : "opencl { gemm: ") + provider + " }");
    const Tensor x = Fill(Tensor(forced, {4, kLength}), 1);
    ExpectRightOrRefused([&] { return MatMul(x, Transpose(x)); }, kLength);
  }
}

TEST_P(LongLoopTest, Windows) {
  const Tensor x = Ones({1, 4, 300, 300});
  ExpectRightOrRefused([&] { return AveragePool2d(x, 300); }, 1);
  ExpectRightOrRefused([&] { return Conv2d(x, Ones({4, 1, 300, 300}), {}, {.groups = 4}); }, 9e4);
  ExpectRightOrRefused([&] { return Conv2d(x, Ones({4, 4, 300, 300}), {}); }, 36e4);
}

TEST_P(LongLoopTest, Rows) {
  constexpr int64_t kLength = 1 << 22;
  const Tensor x = Ones({1, kLength});
  const Tensor last = Slice(x, 1, kLength - 1, kLength);
  Fill(last, 4096);
  ExpectRightOrRefused([&] { return Slice(RmsNorm(x), 1, kLength - 1, kLength); },
                       4096 / std::sqrt(5));
  Fill(last, 1 + std::log(kLength));
  ExpectRightOrRefused([&] { return Slice(Softmax(x), 1, kLength - 1, kLength); }, 0.5);
  ExpectRightOrRefused([&] { return CrossEntropy(x, Zeros(device, {1}, DType::kI64)); },
                       std::log(2 * kLength));
}

TEST_P(LongLoopTest, Attention) {
  constexpr int64_t kKeys = 1 << 13;
  const Tensor values = Zeros(device, {1, 1, kKeys, 32});
  Fill(Slice(values, 2, kKeys - 1, kKeys), kKeys);
  ExpectRightOrRefused(
      [&] {
        return Attention(Ones({1, 1, 1, 32}), Ones(values.shape()), values);
      },
      1);
}

TEST_P(LongLoopTest, AUsersKernel) {
  if (IsCpu()) {
    EXPECT_ERROR(Unsupported, Kernel(device, "", "count"), "use Exec");
    return;
  }
  const Kernel count(device, R"(
      __kernel void count(const __global float* x, int turns, __global float* y) {
        float sum = 0;
        for (int i = 0; i < turns; ++i) sum += x[i % 2];
        y[0] = sum;
        if (turns > 0) return;
        y[0] = -1;
      })",
                     "count");
  const Tensor ones = Ones({2});
  const auto counted = [&](int turns) {
    Tensor y(device, {1});
    count.Run({1}, {Read(ones), turns, y});
    return y;
  };
  ExpectRightOrRefused([&] { return counted(1 << 20); }, 1 << 20);
  EXPECT_EQ(counted(60000).Item<int>(), 60000);
}

CLEAT_ON_EVERY_DEVICE(LongLoopTest);

}  // namespace
}  // namespace cleat::test
