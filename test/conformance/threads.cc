// How the CPU cuts matmuls and convolutions into blocks, and shares those between threads. The
// shapes are seeded, and the numbers are small integers, whose sums are exact in any order.
// --gtest_random_seed=N tries others.
#include <random>

#include "conformance/harness.h"

namespace cleat::test {
namespace {

LABEL_THIS_FILE(label::kAvx2, label::kGuardPages);

using enum DType;

class CpuThreadsTest : public testing::Test {
 protected:
  int64_t OneOf(std::initializer_list<int64_t> choices) {
    return choices.begin()[generator_() % choices.size()];
  }

  std::shared_ptr<Device> AnyCpu(const std::string& fields = "") {
    return OpenDevice("cpu { threads: " + std::to_string(OneOf({1, 2, 3, 5, 8})) + fields + " }");
  }

  // Some way into its block.
  Tensor Integers(const std::shared_ptr<Device>& device, const Shape& shape, DType dtype) {
    const int64_t skipped = OneOf({0, 0, 1, 64});
    const Tensor all = Round(FillUniform(Tensor(device, {skipped + shape.count()}), -2, 2));
    return Reshape(Slice(Cast(all, dtype), 0, skipped, all.count()), shape);
  }

 private:
  std::mt19937_64 generator_{static_cast<uint64_t>(testing::GTEST_FLAG(random_seed))};
};

// The sizes lie round a tile, a band of 16, the rows that keep packed weights, the rows of one
// band in either type, its depth of 256 and its 1024 columns.
TEST_F(CpuThreadsTest, MatmulsOfEveryProvider) {
  const std::vector<std::string> providers = OpenDevice("cpu")->info().gemm_providers;
  for (size_t turn = 0; turn < 240; ++turn) {
    const auto device = AnyCpu(" gemm: " + providers[turn % providers.size()]);
    const DType dtype = std::array{kF32, kF64, kBF16}[turn % 3];
    const int64_t m = OneOf({1, 8, 15, 17, 32, 33, 132, 133, 264, 265, 600});
    const int64_t n =
        OneOf({1, 16, 31, 32, 33, 130, m < 40 ? 1024 : 48, m < 40 || turn % 8 == 0 ? 1025 : 49});
    const int64_t k = OneOf({1, 64, 255, 256, 257, 513});
    const int64_t batch = OneOf({1, 1, 3});
    const auto matrices = [&](int64_t count, int64_t rows, int64_t columns) {
      return OneOf({0, 1}) == 0 ? Integers(device, {count, rows, columns}, dtype)
                                : Transpose(Integers(device, {count, columns, rows}, dtype));
    };
    const Tensor a = matrices(batch, m, k);
    const Tensor b = matrices(OneOf({1, batch}), k, n);
    const Values as = a.ToVector<double>();
    const Values bs = b.ToVector<double>();
    Values expected(batch * m * n);
    for (int64_t row = 0; row < batch * m; ++row) {
      const double* line = &bs[row / m % b.shape()[0] * k * n];
      for (int64_t p = 0; p < k; ++p, line += n) {
        for (int64_t j = 0; j < n; ++j) expected[row * n + j] += as[row * k + p] * line[j];
      }
    }
    // The second time, the weights may be packed.
    for (int time = 0; time < 2; ++time) {
      const Guarded c(device, {batch, m, n}, dtype == kF64 ? kF64 : kF32, Layout::kPitched);
      Gemm(1, a, b, 0, c.tensor);
      ASSERT_TRUE(AreNear(c.Read(), expected)) << "turn " << turn << ToString(Shape{m, n, k});
    }
  }
}

// Against f64 on one thread, which has neither shares nor oneDNN.
TEST_F(CpuThreadsTest, ConvolutionsAndTheirGradients) {
  for (int turn = 0; turn < 200; ++turn) {
    const auto device = AnyCpu();
    const int64_t taps = OneOf({1, 1, 2, 3, 3, 5});
    const int64_t groups = OneOf({1, 1, 1, 2, 40});
    const int64_t inputs = groups == 40 ? 1 : OneOf({1, 3, 4, 8, 16, 33, 48, 64});
    const int64_t outputs = groups == 40 ? OneOf({1, 2}) : OneOf({1, 15, 16, 32, 50});
    const ConvOptions options{.stride = {OneOf({1, 2, 3}), OneOf({1, 2})},
                              .padding = OneOf({0, taps / 2}),
                              .groups = groups};
    const Shape images = {OneOf({1, 1, 2, 3, 7}), groups * inputs, OneOf({5, 12, 28}),
                          OneOf({6, 29})};
    const std::array operands = {Integers(device, images, kF32),
                                 Integers(device, {groups * outputs, inputs, taps, taps}, kF32),
                                 Integers(device, {groups * outputs}, kF32)};
    const auto results = [&](DType dtype) {
      std::vector<Tensor> all(operands.begin(), operands.end());
      const auto own = dtype == kF64 ? OpenDevice("cpu { threads: 1 }") : device;
      for (Tensor& x : all)
        x = Tensor::FromVector(own, x.ToVector<double>(), x.shape(), dtype).RequireGrad();
      Tensor y;
      // Recorded, so that each share has an epilogue too.
      const auto step = [&] {
        y = Relu(Conv2d(all[0] * 1, all[1], all[2], options));
        y.Backward(Minimum(y.Detach(), 2));
      };
      Sequence(own).Record(step).Run();
      for (Tensor& x : all) x = x.grad();
      all.push_back(y);
      return all;
    };
    const std::vector<Tensor> found = results(kF32);
    const std::vector<Tensor> expected = results(kF64);
    for (size_t i = 0; i < found.size(); ++i) {
      ASSERT_TRUE(AreNear(found[i].ToVector<double>(), expected[i].ToVector<double>()))
          << "turn " << turn << ", result " << i << ", " << ToString(images) << " by "
          << ToString(operands[1].shape());
    }
  }
}

}  // namespace
}  // namespace cleat::test
