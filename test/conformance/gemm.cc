#include <algorithm>
#include <cmath>

#include "conformance/harness.h"

namespace cleat::test {
namespace {

using enum DType;
using enum Layout;

struct Product {
  int64_t m;
  int64_t n;
  int64_t k;
  Layout a = kAligned;
  Layout b = kTransposed;
  Layout c = kAligned;
  double alpha = 1;
  double beta = 0;
};

struct Provider {
  std::shared_ptr<Device> device;
  std::string name;
  DType in;
  DType out;
  double operand_error = 0;  // For tf32.
};

class GemmTest : public DeviceTest {
 protected:
  // Each provider of the device, with each pair of types that it takes.
  std::vector<Provider> Providers() const {
    std::vector<Provider> providers;
    for (const std::string& name :
         IsCpu() ? std::vector<std::string>{"CPU"} : device->info().gemm_providers) {
      const bool is_tensor_cores = name == "TENSOR_CORES";
      const auto forced =
          IsCpu() ? device : Reopen("opencl { allow_tf32: true gemm: " + name + " }");
      providers.push_back({forced, name, kF32, kF32, is_tensor_cores ? 0x1p-11 : 0});
      providers.push_back({forced, name, kBF16, kBF16});
      providers.push_back({forced, name, kBF16, kF32});
      if (is_tensor_cores) continue;
      providers.push_back({forced, name, kF16, kF16});
      if (Has(kF64)) providers.push_back({forced, name, kF64, kF64});
    }
    return providers;
  }

  static void Check(const Provider& provider, const Product& product) {
    const int64_t m = product.m;
    const int64_t n = product.n;
    const int64_t k = product.k;
    SCOPED_TRACE(provider.name + " " + std::string(ToString(provider.in)) + " -> " +
                 std::string(ToString(provider.out)) + " " + ToString(Shape{m, n, k}) + ": " +
                 ToString(product.a) + ", " + ToString(product.b) + ", " + ToString(product.c));
    const Values a = RandomValues(m * k, provider.in, -1, 1, 1);
    const Values b = RandomValues(k * n, provider.in, -1, 1, 2);
    const Values before =
        product.beta == 0 ? Values() : RandomValues(m * n, provider.out, -1, 1, 3);
    const Guarded c(provider.device, {m, n}, provider.out, product.c, before);
    Gemm(product.alpha, Guarded(provider.device, {m, k}, provider.in, product.a, a).tensor,
         Guarded(provider.device, {k, n}, provider.in, product.b, b).tensor, product.beta,
         c.tensor);

    Values expected(m * n);
    for (int64_t i = 0; i < m; ++i) {
      for (int64_t p = 0; p < k; ++p) {
        const double factor = product.alpha * a[i * k + p];
        for (int64_t j = 0; j < n; ++j) expected[i * n + j] += factor * b[p * n + j];
      }
    }
    for (size_t i = 0; i < before.size(); ++i) expected[i] += product.beta * before[i];
    // Each of k additions rounds a sum of about sqrt(k), at random or, on tensor cores, downwards.
    // Rounded operands add k independent errors.
    const auto terms = static_cast<double>(k);
    const double absolute =
        std::fabs(product.alpha) * (8 * (terms + 1) * Epsilon(provider.in == kF64 ? kF64 : kF32) +
                                    4 * std::sqrt(terms) * provider.operand_error);
    EXPECT_TRUE(AreNear(c.Read(), expected, 2 * Epsilon(provider.out), absolute + Epsilon(kF64)));
  }
};

TEST_P(GemmTest, EveryTransposeOfOddSizes) {
  for (const Provider& provider : Providers()) {
    for (const auto& [m, n, k] :
         {std::array{1, 1, 1}, {77, 35, 19}, {129, 264, 65}, {1, 70, 33}, {128, 10, 256}}) {
      for (const Layout a : {kPitched, kPitchedTransposed}) {
        for (const Layout b : {kPitched, kPitchedTransposed})
          Check(provider, {m, n, k, a, b, kPitched});
      }
    }
  }
}

TEST_P(GemmTest, AnyOffsetAndStride) {
  for (const Provider& provider : Providers()) {
    Check(provider, {67, 131, 45, kShifted, kShifted, kShifted});
    Check(provider, {67, 131, 45, kTransposed, kAligned, kTransposed});
    Check(provider, {67, 131, 45, kStrided, kStrided, kStrided});
    Check(provider, {40, 1, 24, kTransposed, kShifted, kStrided});
  }
}

TEST_P(GemmTest, AppliesAlphaAndBeta) {
  for (const Provider& provider : Providers()) {
    Check(provider, {33, 33, 33, kAligned, kAligned, kAligned, -0.5, 2});
    Check(provider, {33, 20, 16, kAligned, kTransposed, kTransposed, 3, 0});
    Check(provider, {33, 20, 16, kAligned, kTransposed, kStrided, 1, 1});
  }
}

TEST_P(GemmTest, EmptySizesDoNothingButApplyBeta) {
  for (const Provider& provider : Providers()) {
    Check(provider, {0, 3, 2});
    Check(provider, {3, 0, 2});
    Check(provider, {2, 2, 0});
    Check(provider, {2, 2, 0, kAligned, kAligned, kAligned, 1, 2});
  }
}

TEST_P(GemmTest, AnAlphaOfZeroReadsNeitherOperand) {
  const Guarded poison(device, {2, 2}, kF32, kAligned);
  const Guarded c(device, {2, 2}, kF32, kAligned, {1, 2, 3, 4});
  Gemm(0, poison.tensor, poison.tensor, 1, c.tensor);
  EXPECT_TRUE(AreNear(c.Read(), {1, 2, 3, 4}));
}

TEST_P(GemmTest, NanReachesOnlyItsOwnRow) {
  for (const Provider& provider : Providers()) {
    const Tensor a =
        Tensor::FromVector<float>(provider.device, {1, 2, NAN, 4}, {2, 2}, provider.in);
    const Tensor b = Tensor::FromVector<float>(provider.device, {1, 1}, {2, 1}, provider.in);
    EXPECT_TRUE(AreNear(MatMul(a, b).ToVector<double>(), {3, NAN})) << provider.name;
  }
}

// Large enough for the tensor cores' big tile, several of them to a work-group.
TEST_P(GemmTest, ManyTiles) {
  for (const Provider& provider : Providers()) {
    if (provider.name != "TENSOR_CORES") {
      if (provider.in == provider.out && SizeOf(provider.in) > 2) Check(provider, {300, 401, 503});
      continue;
    }
    for (const Layout a : {kPitched, kPitchedTransposed}) {
      for (const Layout b : {kPitched, kPitchedTransposed})
        Check(provider, {2100, 2307, 72, a, b, kPitched});
    }
    Check(provider, {1500, 1801, 331, kShifted, kTransposed, kShifted});
  }
}

TEST_P(GemmTest, RepeatsBitForBit) {
  for (const Provider& provider : Providers()) {
    const Tensor a = FillNormal(Tensor(provider.device, {40, 3000}, provider.in));
    EXPECT_EQ(MatMul(a, Transpose(a)).ToVector<double>(),
              MatMul(a, Transpose(a)).ToVector<double>());
  }
}

CLEAT_ON_EVERY_DEVICE(GemmTest);

}  // namespace
}  // namespace cleat::test
