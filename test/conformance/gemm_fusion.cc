// Matmuls that share a launch with other ops have the bits of those ops run apart.
#include "conformance/gemm_providers.h"

namespace cleat::test {
namespace {

LABEL_THIS_FILE(label::kAvx2);

class GemmFusionTest : public GemmProvidersTest {};

LABELED_TEST_P(GemmFusionTest, AnEpilogueHasTheBitsOfSeparateOps, label::kMatrixUnits) {
  for (const Provider& provider : Providers()) {
    for (const int64_t n : {64, 67}) {
      const auto random = [&](const Shape& shape) {
        return FillNormal(Tensor(provider.device, shape, provider.in));
      };
      const Tensor a = random({2, 70, 48}), b = random({2, 48, n});
      const Tensor bias = random({n}), gate = random({2, 70, 1});
      std::array<Tensor, 2> results;
      const auto compute = [&] {
        results[0] = MatMul(a, b) + bias;
        results[1] = Cast(Relu(results[0]) * gate, kF32);
      };
      compute();
      const std::array<Tensor, 2> apart = results;
      Sequence(provider.device).Record(compute).Run();
      for (const int i : {0, 1}) {
        EXPECT_TRUE(AreNear(results[i].ToVector<double>(), apart[i].ToVector<double>()))
            << provider.name;
      }
    }
  }
}

// On Hopper, other warps run the epilogue of one tile under the sums of the next.
TEST_P(GemmFusionTest, ManyTilesOfALayerOfHalvesHaveTheBitsOfSeparateOps) {
  const auto immediate = Reopen("deferral: OFF");
  const int64_t rows = device->info().type == "GPU" ? 9000 : 90;
  for (const int64_t n : {1028, 573}) {
    const auto random = [&](const Shape& shape) {
      return Cast(FillUniform(Tensor(immediate, shape), -4, 4), kI32);
    };
    const Tensor x = Cast(random({rows, 136}), kBF16), weight = Cast(random({n, 136}), kBF16);
    const Tensor bias = Cast(random({n}), kBF16) / 8, residual = Cast(random({rows, n}), kBF16);
    std::array<Tensor, 2> results;
    const auto compute = [&] {
      results[0] = Linear(x, weight, bias);
      results[1] = Silu(results[0]) + residual;
    };
    compute();
    const std::array<Tensor, 2> apart = results;
    Sequence(immediate).Record(compute).Run();
    for (const int i : {0, 1}) EXPECT_EQ(Max(Abs(results[i] - apart[i])).Item<double>(), 0);
    // These sums are exact in f32.
    const Tensor exact = Linear(Cast(x, kF32), Cast(weight, kF32), Cast(bias, kF32));
    EXPECT_EQ(Max(Abs(results[0] - Cast(exact, kBF16))).Item<double>(), 0);
  }
}

// Those warps load a formula's inputs ahead, from one tile into the next. On the CPU, the epilogue
// runs on a band of rows at a time, and takes short rows together.
TEST_P(GemmFusionTest, EpiloguesOfManyTilesTakeSeveralInputsAndWorkInPlace) {
  std::vector devices = {Reopen("deferral: OFF")};
  if (device->info().gemm_providers[0] == "TENSOR_CORES" && !HasMatrixUnits()) {
    for (const std::string tile : {"m: 64 n: 64 stages: 6", "m: 128 n: 256 stages: 4"}) {
      devices.push_back(
          With("TENSOR_CORES",
               OnlyKernel("tensor_cores: true operands: HALF", "kind: WGMMA k: 64 " + tile),
               "deferral: OFF"));
    }
  }
  const int64_t rows = device->info().type == "GPU" ? 20011 : IsCpu() ? 1201 : 70;
  for (const auto& own : devices) {
    for (const int64_t n : {36, 580}) {
      const auto random = [&](const Shape& shape, DType dtype) {
        return FillNormal(Tensor(own, shape, dtype));
      };
      const Tensor x = random({rows, 264}, kBF16), weight = random({n, 264}, kBF16);
      const Tensor gate = random({rows, n}, kBF16), scales = random({rows, 1}, kF32);
      const Tensor start = random({rows, n}, kF32);
      const auto add_to = [&](const Tensor& total) {
        return Add(total, Cast(Linear(x, weight) * Silu(gate), kF32) * scales, total);
      };
      const Tensor fused = start * 1;
      Sequence(own).Record([&] { add_to(fused); }).Run();
      EXPECT_EQ(Max(Abs(fused - add_to(start))).Item<double>(), 0) << n;
    }
  }
}

// A token's projections share a launch on a GPU, and so do its small Maps and Copies.
LABELED_TEST_P(GemmFusionTest, SiblingsOfFewRowsHaveTheBitsOfSeparateOps, label::kOtherDrivers) {
  const auto immediate = Reopen("deferral: OFF");
  const auto random = [&](const Shape& shape) {
    return FillNormal(Tensor(immediate, shape, kBF16));
  };
  const Tensor x = random({2, 256}), cosines = random({4});
  std::vector<std::array<Tensor, 2>> layers;
  for (const int64_t n : {32, 16, 24, 16}) layers.push_back({random({n, 256}), random({n})});
  std::vector<Tensor> results;
  const auto compute = [&] {
    results.clear();
    for (const auto& [weight, bias] : layers) {
      const Tensor heads = Slice(Reshape(Linear(x, weight, bias), {2, -1, 8}), 2, 4, 8);
      results.push_back(results.size() == 1
                            ? Copy(Tensor(immediate, heads.shape(), kBF16), heads)
                            : heads * cosines + static_cast<double>(results.size()));
    }
  };
  compute();
  const std::vector<Tensor> apart = results;
  Sequence fused(immediate);
  fused.Record(compute).Run();
  for (size_t i = 0; i < apart.size(); ++i)
    EXPECT_EQ(results[i].ToVector<float>(), apart[i].ToVector<float>());
  if (device->info().type != "GPU") return;
  EXPECT_EQ(std::ranges::count(fused.Describe(), '\n'), 4) << fused.Describe();
}

CLEAT_ON_EVERY_DEVICE(GemmFusionTest);

}  // namespace
}  // namespace cleat::test
