// f64 as a first-class type, and arithmetic in another type than storage.
#include <algorithm>
#include <cmath>
#include <random>

#include "conformance/harness.h"

namespace cleat::test {
namespace {

using enum DType;

class PrecisionTest : public DeviceTest {
 protected:
  void SetUp() override {
    if (Has(kF64)) return;
    const Tensor x = Zeros(device, {2, 2});
    EXPECT_ERROR(Unsupported, Zeros(device, {1}, kF64), "no f64");
    const ArithmeticScope wide(kF64);
    EXPECT_ERROR(Unsupported, Exp(x), "no f64");
    EXPECT_ERROR(Unsupported, MatMul(x, x), "no f64");
    GTEST_SKIP() << "the device has no f64, and says so";
  }

  struct Matrix {
    Values values;
    Tensor tensor;
  };

  Matrix Random(const Shape& shape) {
    Values values = RandomValues(shape.count(), kF64, -1, 1, generator());
    const Tensor tensor = Tensor::FromVector(device, values, shape);
    return {std::move(values), tensor};
  }

  int64_t SizeUpTo(int64_t most) { return 1 + static_cast<int64_t>(generator() % most); }

  static void ExpectClose(const Tensor& actual, const Values& expected) {
    double scale = 0;
    for (const double value : expected) scale = std::max(scale, std::fabs(value));
    EXPECT_TRUE(AreNear(actual.ToVector<double>(), expected, 0, 1e-12 * scale))
        << ToString(actual.shape());
  }

  std::mt19937_64 generator;
};

TEST_P(PrecisionTest, TheThreeMatmulsAreRightInF64) {
  for (int round = 0; round < 100; ++round) {
    const int64_t m = SizeUpTo(50), n = SizeUpTo(50), k = SizeUpTo(50);
    const Matrix a = Random({m, k});
    const Matrix b = Random({k, n});
    Values plain(m * n), b_transposed(m * n), a_transposed(m * n);
    for (int64_t i = 0; i < m * n; ++i) {
      for (int64_t p = 0; p < k; ++p) {
        plain[i] += a.values[i / n * k + p] * b.values[p * n + i % n];
        b_transposed[i] += a.values[i / n * k + p] * b.values[i % n * k + p];
        a_transposed[i] += a.values[p * m + i / n] * b.values[p * n + i % n];
      }
    }
    ExpectClose(MatMul(a.tensor, b.tensor), plain);
    ExpectClose(MatMul(a.tensor, Transpose(Reshape(b.tensor, {n, k}))), b_transposed);
    ExpectClose(MatMul(Transpose(Reshape(a.tensor, {k, m})), b.tensor), a_transposed);
  }
}

TEST_P(PrecisionTest, SumsAndUpdatesAreRightInF64) {
  for (int round = 0; round < 100; ++round) {
    const int64_t most = round < 10 ? 1000 : 50;
    const int64_t rows = round == 0 ? most : SizeUpTo(most);
    const int64_t columns = round == 0 ? most : SizeUpTo(most);
    const Matrix a = Random({rows, columns});
    const Matrix b = Random({rows, columns});
    const Matrix row = Random({columns});
    const Matrix column = Random({rows, 1});
    Values by_rows, by_columns, hadamard, updated, row_sums(rows), column_sums(columns);
    long double total = 0;
    for (int64_t i = 0; i < rows * columns; ++i) {
      by_rows.push_back(a.values[i] + row.values[i % columns]);
      by_columns.push_back(a.values[i] + column.values[i / columns]);
      hadamard.push_back(a.values[i] * b.values[i]);
      updated.push_back(a.values[i] + 0.3 * b.values[i]);
      row_sums[i / columns] += a.values[i];
      column_sums[i % columns] += a.values[i];
      total += a.values[i];
    }
    ExpectClose(a.tensor + row.tensor, by_rows);
    ExpectClose(a.tensor + column.tensor, by_columns);
    ExpectClose(a.tensor * b.tensor, hadamard);
    ExpectClose(Sum(a.tensor, 1), row_sums);
    ExpectClose(Sum(a.tensor, 0), column_sums);
    ExpectClose(Sum(a.tensor), {static_cast<double>(total)});
    ExpectClose(Axpy(0.3, b.tensor, a.tensor), updated);
  }
}

TEST_P(PrecisionTest, StoredInF64AndComputedInF32) {
  const Tensor x = Random({6, 8}).tensor.RequireGrad();
  const Tensor narrow = Cast(x.Detach(), kF32).RequireGrad();
  const Tensor labels = Zeros(device, {6}, kI64);
  const std::vector<std::function<Tensor(const Tensor&)>> functions = {
      [](const Tensor& t) { return Exp(t); }, [](const Tensor& t) { return Sum(t, 1); },
      [](const Tensor& t) { return Softmax(t); },
      [](const Tensor& t) { return MatMul(t, Transpose(t.Detach())); },
      [&](const Tensor& t) { return CrossEntropy(t, labels); }};
  for (const auto& function : functions) {
    Tensor y;
    {
      const ArithmeticScope scope(kF32);
      y = function(x);
    }
    const Tensor expected = function(narrow);
    EXPECT_EQ(y.dtype(), kF64);
    EXPECT_EQ(y.ToVector<double>(), expected.ToVector<double>());
    EXPECT_NE(y.ToVector<double>(), function(x).ToVector<double>());
    for (const Tensor& result : {y, expected}) Sum(result).Backward();
    EXPECT_EQ(x.grad().ToVector<double>(), narrow.grad().ToVector<double>());
    x.ClearGrad();
    narrow.ClearGrad();
  }
}

TEST_P(PrecisionTest, NarrowArithmeticLeavesAloneWhatItOnlyPassesOn) {
  const Matrix x = Random({3});
  const ArithmeticScope scope(kF32);
  EXPECT_EQ(ScatterAdd(x.tensor, 0, Zeros(device, {1}, kI64), x.tensor).ToVector<double>()[2],
            x.values[2]);
  EXPECT_EQ(Max(x.tensor).Item<double>(), *std::max_element(x.values.begin(), x.values.end()));
}

// By way of the nearest f32, each would land on a tie.
TEST_P(PrecisionTest, F64IsRoundedToAHalfOnce) {
  for (const DType dtype : {kF16, kBF16}) {
    const double step = Epsilon(dtype);
    Values values = {1 + step + 1e-12, -1 - 3 * step + 1e-12, 1 + step, 1e300, -1e-300, NAN, 0, 3};
    const Tensor x = Tensor::FromVector(device, values, {8});
    const Tensor filled = Fill(Tensor(device, {}, dtype), values[0]);
    EXPECT_TRUE(Equal(filled, values[0]).Item<bool>());
    for (double& value : values) value = RoundTo(dtype, value);
    EXPECT_EQ(filled.Item<double>(), values[0]);
    EXPECT_TRUE(AreNear(Cast(x, dtype).ToVector<double>(), values));
    values.pop_back();  // Which leaves no whole vectors.
    EXPECT_TRUE(AreNear(Cast(Slice(x, 0, 0, 7), dtype).ToVector<double>(), values));
  }
}

TEST_P(PrecisionTest, StoredInF32AndComputedInF64) {
  const Tensor x = Tensor::FromVector<float>(device, {0x1p30, 1, -0x1p30, 1}, {1, 4});
  const Tensor ones = Fill(Tensor(device, {4, 1}), 1);
  const ArithmeticScope scope(kF64);
  EXPECT_EQ(Sum(x).dtype(), kF32);
  EXPECT_EQ(Sum(x).Item<float>(), 2);
  EXPECT_EQ(MatMul(x, ones).Item<float>(), 2);
  EXPECT_FLOAT_EQ(Norm(x * 1e20).Item<float>(), std::sqrt(2.0F) * 0x1p30F * 1e20F);
}

CLEAT_ON_EVERY_DEVICE(PrecisionTest);

}  // namespace
}  // namespace cleat::test
