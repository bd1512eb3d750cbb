#include <algorithm>
#include <cmath>
#include <numeric>

#include "conformance/gemm_providers.h"

namespace cleat::test {
namespace {

LABEL_THIS_FILE(label::kAvx2);

using enum DType;
using enum Layout;

struct GemmCase {
  int64_t m;
  int64_t n;
  int64_t k;
  Layout a = kAligned;
  Layout b = kTransposed;
  Layout c = kAligned;
  double alpha = 1;
  double beta = 0;
  Shape a_batch = {};
  Shape b_batch = {};
  Shape batch = {};
};

void Check(const Provider& provider, const GemmCase& gemm) {
  const int64_t m = gemm.m;
  const int64_t n = gemm.n;
  const int64_t k = gemm.k;
  SCOPED_TRACE(provider.name + " " + std::string(ToString(provider.in)) + " -> " +
               std::string(ToString(provider.out)) + " " + ToString(Shape{m, n, k}) + ": " +
               ToString(gemm.a) + ", " + ToString(gemm.b) + ", " + ToString(gemm.c));
  const auto shape_of = [](Shape shape, int64_t rows, int64_t columns) {
    shape.push_back(rows);
    shape.push_back(columns);
    return shape;
  };
  const Shape a_shape = shape_of(gemm.a_batch, m, k);
  const Shape b_shape = shape_of(gemm.b_batch, k, n);
  const Shape shape = shape_of(gemm.batch, m, n);
  const Values a = RandomValues(a_shape.count(), provider.in, -1, 1, 1);
  const Values b = RandomValues(b_shape.count(), provider.in, -1, 1, 2);
  const Values before =
      gemm.beta == 0 ? Values() : RandomValues(shape.count(), provider.out, -1, 1, 3);
  const Guarded c(provider.device, shape, provider.out, gemm.c, before);
  Gemm(gemm.alpha, Guarded(provider.device, a_shape, provider.in, gemm.a, a).tensor,
       Guarded(provider.device, b_shape, provider.in, gemm.b, b).tensor, gemm.beta, c.tensor);

  Values expected(shape.count());
  for (int64_t i = 0; i < gemm.batch.count() * m; ++i) {
    const int64_t row = (BroadcastIndex(i / m, gemm.batch, gemm.a_batch) * m + i % m) * k;
    const int64_t matrix = BroadcastIndex(i / m, gemm.batch, gemm.b_batch) * k * n;
    for (int64_t p = 0; p < k; ++p) {
      const double factor = gemm.alpha * a[row + p];
      for (int64_t j = 0; j < n; ++j) expected[i * n + j] += factor * b[matrix + p * n + j];
    }
  }
  for (size_t i = 0; i < before.size(); ++i) expected[i] += gemm.beta * before[i];
  // Each of k additions rounds a sum of about sqrt(k), at random or, on tensor cores, downwards.
  // Rounded operands add k independent errors.
  const auto terms = static_cast<double>(k);
  const double absolute =
      std::fabs(gemm.alpha) * (8 * (terms + 1) * Epsilon(provider.in == kF64 ? kF64 : kF32) +
                               4 * std::sqrt(terms) * provider.operand_error);
  EXPECT_TRUE(AreNear(c.Read(), expected, 2 * Epsilon(provider.out), absolute + Epsilon(kF64)));
}

// A batch of two whose three tensors share a block. Lines of whole numbers repeat, so that a large
// one is exact and cheap to check.
struct SharedBatch {
  int64_t m;
  int64_t n;
  int64_t k;
  bool a_is_transposed;
  bool b_is_transposed;
  int64_t step;     // From one operand's matrix to the next, in matrices; 0 broadcasts it.
  bool b_is_first;  // Which operand starts the block.
};

void CheckShared(const Provider& provider, const SharedBatch& batch) {
  const auto [m, n, k, a_is_transposed, b_is_transposed, step, b_is_first] = batch;
  SCOPED_TRACE(provider.name + " " + std::string(ToString(provider.in)) +
               ToString(Shape{m, n, k, a_is_transposed, b_is_transposed, step, b_is_first}));
  constexpr int64_t kPeriod = 7;
  const int64_t matrices = step + 1;
  const int64_t c_start = matrices * (m + n) * k;
  const int64_t c_step = std::max<int64_t>(step, 1) * m * n;
  std::vector<float> values(c_start + c_step + m * n, 1);
  const Values lines = RandomValues(4 * kPeriod * k, kI32, -1.9, 1.9, 1);
  const auto line = [&, k = k, step = step](int64_t side, int64_t member, int64_t i) {
    return &lines[((2 * side + (step == 0 ? 0 : member)) * kPeriod + i % kPeriod) * k];
  };
  // Both as [2, m or n, k].
  const std::array starts = {b_is_first ? matrices * n * k : 0, b_is_first ? 0 : matrices * m * k};
  const std::array strides = {
      a_is_transposed ? Strides{step * m * k, 1, m} : Strides{step * m * k, k, 1},
      b_is_transposed ? Strides{step * n * k, k, 1} : Strides{step * n * k, 1, n}};
  for (const int side : {0, 1}) {
    const int64_t size = side == 0 ? m : n;
    for (int64_t i = 0; i < 2 * size; ++i) {
      float* first =
          &values[starts[side] + i / size * strides[side][0] + i % size * strides[side][1]];
      const double* from = line(side, i / size, i % size);
      for (int64_t p = 0; p < k; ++p) first[p * strides[side][2]] = static_cast<float>(from[p]);
    }
  }
  const Tensor all = Tensor::FromVector(provider.device, values, {std::ssize(values)}, provider.in);
  const auto view = [&](const Shape& shape, int64_t start, const Strides& steps) {
    return Tensor::OverBlock(provider.device, all.block(), shape, provider.in, start, steps);
  };
  Gemm(1, view({2, m, k}, starts[0], strides[0]),
       Transpose(view({2, n, k}, starts[1], strides[1]), 1, 2), 1,
       view({2, m, n}, c_start, {c_step, n, 1}));

  for (const int64_t member : {0, 1}) {
    std::array<float, kPeriod * kPeriod> sums{};
    for (int64_t i = 0; i < std::ssize(sums); ++i) {
      const double* row = line(0, member, i / kPeriod);
      const double sum = std::inner_product(row, row + k, line(1, member, i), 1.0);
      sums[i] = static_cast<float>(RoundTo(provider.in, sum));
    }
    for (int64_t i = 0; i < m * n; ++i) {
      values[c_start + member * c_step + i] = sums[i / n % kPeriod * kPeriod + i % n % kPeriod];
    }
  }
  EXPECT_TRUE(all.ToVector<float>() == values);
}

class GemmTest : public GemmProvidersTest {};

LABELED_TEST_P(GemmTest, EveryTransposeOfOddSizes, label::kMatrixUnits) {
  for (const Provider& provider : Providers()) {
    for (const auto& [m, n, k] : {std::array{1, 1, 1},
                                  {77, 35, 19},
                                  {129, 264, 65},
                                  {1, 70, 33},
                                  {70, 1, 33},
                                  {33, 70, 1},
                                  {128, 10, 256}}) {
      for (const Layout a : {kPitched, kPitchedTransposed}) {
        for (const Layout b : {kPitched, kPitchedTransposed})
          Check(provider, {m, n, k, a, b, kPitched});
      }
    }
  }
}

LABELED_TEST_P(GemmTest, AnyOffsetAndStride, label::kMatrixUnits) {
  for (const Provider& provider : Providers()) {
    Check(provider, {67, 131, 45, kShifted, kShifted, kShifted});
    Check(provider, {67, 131, 45, kTransposed, kAligned, kTransposed});
    Check(provider, {67, 131, 45, kStrided, kStrided, kStrided});
    Check(provider, {66, 130, 46, kAligned, kAligned, kAligned});  // Rows of whole pairs.
    Check(provider, {40, 1, 24, kTransposed, kShifted, kStrided});
  }
}

LABELED_TEST_P(GemmTest, AppliesAlphaAndBeta, label::kOtherDrivers, label::kMatrixUnits) {
  for (const Provider& provider : Providers()) {
    Check(provider, {33, 33, 33, kAligned, kAligned, kAligned, -0.5, 2});
    Check(provider, {33, 20, 16, kAligned, kTransposed, kTransposed, 3, 0});
    Check(provider, {33, 20, 16, kAligned, kTransposed, kStrided, 1, 1});
  }
}

LABELED_TEST_P(GemmTest, BatchesBroadcast, label::kMatrixUnits) {
  for (const Provider& provider : Providers()) {
    Check(provider, {17, 40, 24, kAligned, kAligned, kAligned, 1, 0, {5}, {5}, {5}});
    Check(provider, {17, 40, 24, kPitched, kTransposed, kPitched, 2, -1, {3, 2}, {}, {3, 2}});
    Check(provider, {17, 40, 24, kAligned, kShifted, kAligned, 1, 0, {4}, {}, {4}});
    Check(provider, {9, 7, 11, kShifted, kAligned, kTransposed, 1, 0, {}, {3}, {3}});
    Check(provider, {9, 7, 11, kStrided, kTransposed, kStrided, -1, 1, {2, 1}, {3}, {2, 3}});
    Check(provider, {9, 7, 11, kAligned, kAligned, kAligned, 1, 0, {0}, {1}, {0}});
  }
}

// Whole tiles are where CLBlast skips its copies, and our kernels their tests of the edges.
TEST_P(GemmTest, BatchesOfWholeTilesAreReadWhereTheyLie) {
  for (const Provider& provider : Providers()) {
    if (provider.in != provider.out || provider.in == kF16) continue;
    for (const int layout : {0, 1, 2, 3}) {
      // Each is another kernel to build. In layout 2, CLBlast copies neither operand.
      if (provider.in != kF32 && layout != 2) continue;
      for (const int64_t step : {0, 1, 2}) {
        for (const bool b_is_first : {false, true}) {
          CheckShared(provider, {64, 128, 64, layout / 2 == 1, layout % 2 == 1, step, b_is_first});
        }
      }
    }
  }
}

// With its own tuning, CLBlast leaves its direct kernel at a cube whose side is up to 1,984 on a
// GPU, and 1,024 on a CPU. Tensor cores have badly aligned operands copied from 2^30 multiply-adds
// on, and wgmma from 2^32, each operand by itself.
TEST_P(GemmTest, LargeBatchesTakeOtherPaths) {
  const bool is_gpu = device->info().type == "GPU";
  const int64_t side = is_gpu ? 2048 : 1024;
  for (const Provider& provider : Providers()) {
    if (provider.in != provider.out) continue;
    if (provider.name == "CLBLAST" && (provider.in == kF32 || (is_gpu && provider.in == kF64))) {
      const Provider plain{With("CLBLAST", OnlyKernel("", "") + OnlyKernel("operands: F64", "")),
                           "CLBlast's own tuning", provider.in, provider.out};
      CheckShared(plain, {side, side, side, true, false, 0, false});
      CheckShared(plain, {side, side, side, true, false, 1, true});
      CheckShared(plain, {side + 1, side, side + 3, true, false, 2, false});
    } else if (provider.in == kBF16 && is_gpu) {
      CheckShared(provider, {side + 8, side + 8, side + 8, false, true, 1, false});
      CheckShared(provider, {264, 2 * side + 8, 2 * side + 8, false, true, 1, false});
      CheckShared(provider, {1027, 1029, 1031, true, false, 0, true});
    } else if (provider.in == kF32) {
      CheckShared(provider, {259, 256, 257, true, false, 0, true});
    }
  }
}

// Tiles are numbered in bands of 8, or for wgmma 16.
TEST_P(GemmTest, ATallMatmulHasSeveralBands) {
  for (const Provider& provider : Providers()) {
    if (provider.in == kF32) CheckShared(provider, {2120, 136, 8, false, true, 1, false});
  }
}

// More shapes than the choices and tensor maps that are remembered, and more launches than have
// kernel objects of their own or fit between a queue's markers.
TEST_P(GemmTest, ManyMatmulsOutgrowWhatIsRemembered) {
  constexpr int64_t kCount = 8400;
  const DType dtype = device->info().type == "GPU" ? kBF16 : kF32;
  const Tensor ones = Fill(Tensor(device, {8, kCount}, dtype), 1);
  const Tensor results = Zeros(device, {kCount, 8, 8});
  const auto multiply = [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      const Tensor x = Slice(ones, 1, 0, i + 1);
      MatMul(x, Transpose(x), Reshape(Slice(results, 0, i, i + 1), {8, 8}));
    }
  };
  multiply(0, kCount);
  Fill(Slice(results, 0, 0, 1100), 0);
  Sequence(device).Record([&] { multiply(0, 1100); }).Run().Run();
  Values expected;
  for (int64_t k = 1; k <= kCount; ++k) expected.insert(expected.end(), 64, static_cast<double>(k));
  EXPECT_TRUE(AreNear(results.ToVector<double>(), expected));
}

LABELED_TEST_P(GemmTest, EveryLengthHasARightTail, label::kSmallWorkGroups) {
  for (const Provider& provider : Providers()) {
    if (provider.in != kF32 || provider.name == "CLBLAST") continue;
    for (int64_t size = 1; size <= 67; ++size) {
      const Layout a = size % 2 == 0 ? kAligned : kTransposed;
      const Layout b = size % 3 == 0 ? kAligned : kTransposed;
      Check(provider,
            {size, 68 - size, 5 * size, a, b, kAligned, 1, static_cast<double>(size % 2)});
    }
    // Rows that are a whole number of pages apart.
    Check(provider, {300, 1100, 1024});
  }
}

LABELED_TEST_P(GemmTest, TakesVectorsAndIntegers, label::kOtherDrivers, label::kLoneWorkItems) {
  const auto make = [&](const Values& values, const Shape& shape, DType dtype) {
    return Guarded(device, shape, dtype, kStrided, values).tensor;
  };
  for (const DType dtype : {kF32, kBF16, kI32}) {
    const Tensor matrix = make({1, 2, 3, 4}, {2, 2}, dtype);
    const Tensor vector = make({1, 2}, {2}, dtype);
    EXPECT_EQ(MatMul(matrix, vector).ToVector<double>(), (Values{5, 11}));
    EXPECT_EQ(MatMul(vector, matrix).ToVector<double>(), (Values{7, 10}));
    EXPECT_EQ(MatMul(matrix, matrix).ToVector<double>(), (Values{7, 10, 15, 22}));
    EXPECT_EQ(MatMul(vector, Expand(matrix, {3, 2, 2})).shape(), (Shape{3, 2}));
    EXPECT_EQ(Dot(vector, vector).Item<double>(), 5);
    EXPECT_EQ(Outer(vector, make({3, 4, 5}, {3}, dtype)).ToVector<double>(),
              (Values{3, 4, 5, 6, 8, 10}));
  }
  // With a beta of 0, the NaN that is there is not read.
  const Guarded y(device, {2}, kF32, kShifted);
  Gemm(1, make({1, 2, 3, 4}, {2, 2}, kF32), make({1, 1}, {2}, kF32), 0, y.tensor);
  EXPECT_TRUE(AreNear(y.Read(), {3, 7}));
}

// Shapes at which CLBlast's own matrix-vector product can overrun.
LABELED_TEST_P(GemmTest, ATransposedMatrixTimesAVectorStaysInBounds, label::kOtherDrivers) {
  for (const int64_t columns : {32, 96}) {
    const Guarded matrix(device, {64, columns}, kF32, kAligned, Values(64 * columns, 2));
    const Guarded vector(device, {64}, kF32, kAligned, Values(64, 3));
    const Guarded y(device, {columns}, kF32, kAligned);
    MatMul(Transpose(matrix.tensor), vector.tensor, y.tensor);
    Gemm(1, Transpose(matrix.tensor), vector.tensor, 1, y.tensor);
    EXPECT_TRUE(AreNear(y.Read(), Values(columns, 2 * 64 * 6)));
  }
}

LABELED_TEST_P(GemmTest, ALinearLayerAndItsGradientsAreRight, label::kMatrixUnits) {
  for (const Provider& provider : Providers()) {
    // Small whole numbers, whose sums every type but bf16 holds exactly.
    constexpr int64_t kRows = 300, kIn = 37, kOut = 70;
    const auto whole = [&](const Shape& shape, uint64_t seed) {
      const Values values = RandomValues(shape.count(), kI32, -1.9, 1.9, seed);
      return std::pair(values, Tensor::FromVector(provider.device, values, shape, provider.in));
    };
    const auto [x, x_tensor] = whole({2, kRows / 2, kIn}, 1);
    const auto [w, w_tensor] = whole({kOut, kIn}, 2);
    const auto [b, b_tensor] = whole({kOut}, 3);
    const auto [dy, dy_tensor] = whole({2, kRows / 2, kOut}, 4);
    const Guarded dw(provider.device, {kOut, kIn}, provider.out, kAligned);
    const Guarded db(provider.device, {kOut}, provider.out, kShifted);
    const Tensor y = Linear(x_tensor.RequireGrad(), w_tensor.RequireGrad(dw.tensor),
                            b_tensor.RequireGrad(db.tensor));
    Sum(y * dy_tensor).Backward();

    Values want_y(kRows * kOut), want_dx(x.size()), want_dw(w.size()), want_db(b.size());
    for (int64_t i = 0; i < kRows * kOut; ++i) {
      const int64_t row = i / kOut, out = i % kOut;
      want_y[i] = b[out];
      want_db[out] += dy[i];
      for (int64_t in = 0; in < kIn; ++in) {
        want_y[i] += x[row * kIn + in] * w[out * kIn + in];
        want_dx[row * kIn + in] += dy[i] * w[out * kIn + in];
        want_dw[out * kIn + in] += dy[i] * x[row * kIn + in];
      }
    }
    SCOPED_TRACE(provider.name + " " + std::string(ToString(provider.in)));
    EXPECT_TRUE(AreNear(y.ToVector<double>(), want_y));
    EXPECT_TRUE(AreNear(x_tensor.grad().ToVector<double>(), want_dx));
    EXPECT_TRUE(AreNear(dw.Read(), want_dw));
    EXPECT_TRUE(AreNear(db.Read(), want_db));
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

LABELED_TEST_P(GemmTest, NanReachesOnlyItsOwnRow, label::kOtherDrivers, label::kMatrixUnits) {
  for (const Provider& provider : Providers()) {
    const Tensor a =
        Tensor::FromVector<float>(provider.device, {1, 2, NAN, 4}, {2, 2}, provider.in);
    const Tensor b = Tensor::FromVector<float>(provider.device, {1, 1}, {2, 1}, provider.in);
    EXPECT_TRUE(AreNear(MatMul(a, b).ToVector<double>(), {3, NAN})) << provider.name;
  }
}

// Large enough for the biggest tiles, and for wgmma's work-groups to take several each.
TEST_P(GemmTest, ManyTiles) {
  for (const Provider& provider : Providers()) {
    if (device->info().type != "GPU" || provider.name == "CLBLAST") {
      if (provider.in == provider.out && SizeOf(provider.in) > 2) Check(provider, {300, 401, 503});
      continue;
    }
    if (provider.in != provider.out || provider.in == kF16) continue;
    Check(provider, {2100, 2308, 136, kPitched, kPitchedTransposed, kPitched});
    Check(provider, {1500, 1801, 331, kPitchedTransposed, kShifted, kShifted});
    Check(provider, {200, 264, 72, kAligned, kAligned, kAligned, 2, -1, {40}, {40}, {40}});
  }
}

TEST_P(GemmTest, AVeryLongSumHasManyParts) {
  const DType dtype = device->info().type == "GPU" ? kBF16 : kF32;
  const Tensor ones = Fill(Tensor(device, {(1 << 17) + 8, 8}, dtype), 1), c(device, {8, 8});
  EXPECT_EQ(MatMul(Transpose(ones), ones, c).ToVector<double>(), Values(64, (1 << 17) + 8));
}

// Few tiles and a long k, which is split.
LABELED_TEST_P(GemmTest, OneTileMayBeSummedInParts, label::kOtherDrivers, label::kMatrixUnits) {
  for (const Provider& provider : Providers()) {
    const bool is_clblast = provider.name.find("CLBLAST") != std::string::npos;
    if ((provider.in == kF32 && !is_clblast) || HasOnlyMatrixUnits()) Check(provider, {3, 5, 2051});
  }
}

TEST_P(GemmTest, LongSums) {
  for (const Provider& provider : Providers()) {
    Check(provider, {9, 12, 20000, kAligned, kTransposed, kAligned, 2, 1});
    Check(provider, {13, 7, 20001, kTransposed, kAligned, kShifted, 1, 0, {1}, {1}, {1}});
    const Tensor weight = Zeros(provider.device, {8, 8}, provider.in).RequireGrad();
    const Tensor bias = Zeros(provider.device, {8}, provider.in).RequireGrad();
    const Tensor ones = Fill(Tensor(provider.device, {1 << 15, 8}, provider.in), 1);
    Sum(Linear(ones, weight, bias)).Backward();
    EXPECT_EQ(weight.grad().ToVector<double>(), Values(64, 1 << 15));
    EXPECT_EQ(bias.grad().ToVector<double>(), Values(8, 1 << 15));
  }
}

// As in decoding. On a GPU, these have kernels of their own.
TEST_P(GemmTest, FewRows) {
  for (const Provider& provider : Providers()) {
    if (provider.name != "TENSOR_CORES" && provider.name != "PORTABLE") continue;
    if (provider.in != provider.out || provider.in == kF64) continue;
    Check(provider, {1, 100, 4104, kAligned, kTransposed});
    Check(provider, {3, 72, 264, kShifted, kAligned, kShifted, 2, -1, {2}, {1}, {2}});
    Check(provider, {13, 8196, 256, kPitched, kPitchedTransposed, kPitched});
    Check(provider, {2, 8200, 520, kAligned, kAligned});
  }
}

// Small gradients are such numbers, and some matrix units would read them as 0.
LABELED_TEST_P(GemmTest, SubnormalF16IsMultipliedOrRefused, label::kMatrixUnits) {
  const auto forced = HasMatrixUnits() ? Reopen("opencl { gemm: TENSOR_CORES }") : device;
  const auto multiply = [&] {
    return MatMul(Fill(Tensor(forced, {32, 32}, kF16), 0x1p-20),
                  Fill(Tensor(forced, {32, 32}, kF16), 0x1p15));
  };
  if (F16IfMatrixUnitsTakeIt() == kF16) {
    EXPECT_EQ(multiply().ToVector<double>(), Values(1024, 1));
  } else {
    EXPECT_NE(MessageOf<Unsupported>(multiply).find("subnormal"), std::string::npos);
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
