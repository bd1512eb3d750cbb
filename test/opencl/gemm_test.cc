// What only a GPU would choose, as far as any device can show it.
#include "opencl/backend.h"
#include "opencl/gemm/check.h"
#include "opencl/gemm/early_rounding.h"
#include "opencl/gemm/few_rows.h"
#include "support/devices.h"

namespace cleat::test {
namespace {

namespace ir = internal;
namespace opencl = internal::opencl;
using enum DType;

TEST(FewRowsTest, ThePortableKernelPassesItsCheckInEveryForm) {
  const OpenclDevice device;
  const opencl::Backend& backend = opencl::Backend::Of(device);
  if (backend.device.largest_group < 256) GTEST_SKIP() << "needs work-groups of 256";
  for (const auto& [operands, rows, columns, is_k_major] : {std::tuple{kF32, 1, 64, true},
                                                            {kBF16, 16, 64, true},
                                                            {kBF16, 2, 1 << 16, false},
                                                            {kF32, 7, 64, false}}) {
    const auto methods = opencl::MethodsForFewRows(
        {.type = {operands}, .m = rows, .n = columns, .k = 512, .b = {is_k_major}}, backend.device);
    ASSERT_EQ(methods.size(), 1);
    EXPECT_EQ(FailureOn({.kernel = methods[0].kernel,
                         .operands = operands,
                         .b = {is_k_major},
                         .is_batched = rows == 7,
                         .stores_vectors = rows != 2},
                        backend),
              "");
  }
}

class EarlyRoundingTest : public testing::Test {
 protected:
  ir::View Matrix(DType dtype) const { return ir::View::Packed(nullptr, dtype, shape); }
  ir::Expr Row(DType dtype) { return map.formula.Input(ir::View::Packed(nullptr, dtype, {8})); }
  std::optional<opencl::EarlyRounding> Found() const {
    return opencl::FindEarlyRounding(map, kBF16);
  }

  const Shape shape{1, 4, 8};
  ir::Map map{ir::Formula("Test", kF32, shape)};
  const ir::Expr product = map.formula.Append({ir::Primitive::kAccumulator, kF32});
};

TEST_F(EarlyRoundingTest, FollowsABiasThatAllRowsShare) {
  const ir::Expr bias = Convert(Row(kF32), kBF16, kF32);
  const ir::Expr sum = product + bias;
  map.Store(Matrix(kBF16), sum);
  map.Store(Matrix(kF32), Convert(sum, kBF16, kF32) * map.formula.Input(Matrix(kF32)));
  ASSERT_TRUE(Found());
  EXPECT_EQ(Found()->bias, bias.node);
  EXPECT_EQ(Found()->rounded, sum.node);

  map.Store(Matrix(kF32), sum);
  EXPECT_FALSE(Found());
}

TEST_F(EarlyRoundingTest, NeedsEveryUseOfTheProductToBeRounded) {
  map.Store(Matrix(kBF16), product);
  ASSERT_TRUE(Found());
  EXPECT_EQ(Found()->bias, std::nullopt);
  EXPECT_FALSE(opencl::FindEarlyRounding(map, kF16));

  map.Store(Matrix(kBF16), product + Row(kF32));
  EXPECT_FALSE(Found());
}

TEST_F(EarlyRoundingTest, TakesNoMatrixForABias) {
  map.Store(Matrix(kBF16), product + map.formula.Input(Matrix(kBF16)));
  EXPECT_FALSE(Found());
}

}  // namespace
}  // namespace cleat::test
