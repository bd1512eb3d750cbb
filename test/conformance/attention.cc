#include <algorithm>
#include <cmath>

#include "conformance/harness.h"
#include "support/temp_folder.h"
#include "support/tuning_table.h"

namespace cleat::test {
namespace {

using enum DType;
using enum Layout;

struct AttentionCase {
  int64_t queries;
  int64_t keys;
  int64_t size = 64;
  std::optional<int64_t> first_position = std::nullopt;  // If it is causal.
  Shape mask_shape = {};
  DType mask_type = kBool;
  int64_t heads = 2;
  int64_t key_heads = 2;
  Layout layout = kPitched;
  double spread = 1.5;  // Of the queries and keys.
  double dropout = 0;
};

constexpr int64_t kBatch = 2;

// Sums, and those of their terms' magnitudes, to which rounding errors are proportional.
struct Result {
  explicit Result(size_t count) : values(count), magnitudes(count) {}

  // Adds factor * the row that starts at `from` to that at `to`.
  void Add(int64_t to, double factor, double bound, const double* from, int64_t size) {
    for (int64_t c = 0; c < size; ++c) {
      values[to + c] += factor * from[c];
      magnitudes[to + c] += bound * std::fabs(from[c]);
    }
  }

  Values values;
  Values magnitudes;
};

class AttentionReference {
 public:
  // `factors` are what dropout multiplies each weight by, if anything.
  AttentionReference(const AttentionCase& given, DType dtype, Values factors = {})
      : q_shape{kBatch, given.heads, given.queries, given.size},
        k_shape{kBatch, given.key_heads, given.keys, given.size},
        q(RandomValues(q_shape.count(), dtype, -given.spread, given.spread, 1)),
        k(RandomValues(k_shape.count(), dtype, -given.spread, given.spread, 2)),
        v(RandomValues(k_shape.count(), dtype, -1, 1, 3)),
        dy(RandomValues(q_shape.count(), dtype, -1, 1, 4)),
        mask(RandomValues(given.mask_shape.count(), given.mask_type, -3, 3, 5)),
        case_(given),
        factors_(std::move(factors)) {
    for (int64_t row = 0; row < q_shape.count() / given.size; ++row) AddQuery(row);
  }

  Shape q_shape;
  Shape k_shape;
  Values q, k, v, dy, mask;
  Result y{q.size()}, dq{q.size()}, dk{k.size()}, dv{k.size()}, dmask{mask.size()};

 private:
  double Dot(const double* a, const double* b) const {
    double sum = 0;
    for (int64_t c = 0; c < case_.size; ++c) sum += a[c] * b[c];
    return sum;
  }

  int64_t MaskIndex(int64_t row, int64_t key) const {
    return BroadcastIndex(row * case_.keys + key, {kBatch, case_.heads, case_.queries, case_.keys},
                          case_.mask_shape);
  }

  double Bias(int64_t row, int64_t key) const {
    if (key > row % case_.queries + case_.first_position.value_or(case_.keys)) return -INFINITY;
    if (case_.mask_shape.rank() == 0) return 0;
    const double value = mask[MaskIndex(row, key)];
    return case_.mask_type != kBool ? value : value != 0 ? 0 : -INFINITY;
  }

  void AddQuery(int64_t row) {
    const int64_t size = case_.size;
    const int64_t own = row * size;
    const int64_t first = row / case_.queries / (case_.heads / case_.key_heads) * case_.keys * size;
    const double scale = 1 / std::sqrt(static_cast<double>(size));
    Values weights;
    for (int64_t j = 0; j < case_.keys; ++j) {
      weights.push_back(Dot(&q[own], &k[first + j * size]) * scale + Bias(row, j));
    }
    const double largest = std::ranges::max(weights);
    if (largest == -INFINITY) return;
    double total = 0;
    for (double& weight : weights) total += weight = std::exp(weight - largest);
    const auto factor = [&](int64_t j) {
      return factors_.empty() ? 1 : factors_[row * case_.keys + j];
    };
    for (int64_t j = 0; j < case_.keys; ++j) {
      weights[j] /= total;
      y.Add(own, weights[j] * factor(j), weights[j] * factor(j), &v[first + j * size], size);
    }
    const double mean = Dot(&dy[own], &y.values[own]);
    for (int64_t j = 0; j < case_.keys; ++j) {
      const int64_t other = first + j * size;
      const double slope = weights[j] * (Dot(&dy[own], &v[other]) * factor(j) - mean) * scale;
      const double bound = std::fabs(slope) + weights[j];  // The mean is of rounded results.
      const double one = 1;
      dmask.Add(MaskIndex(row, j), slope / scale, bound / scale, &one, 1);
      dv.Add(other, weights[j] * factor(j), weights[j] * factor(j), &dy[own], size);
      dq.Add(own, slope, bound, &k[other], size);
      dk.Add(other, slope, bound, &q[own], size);
    }
  }

  AttentionCase case_;
  Values factors_;
};

class AttentionTest : public ChosenKernelTest {
 protected:
  // On a GPU, halves and floats take different kernels.
  void Check(const AttentionCase& given) {
    if (HasOnlyMatrixUnits()) return Check(given, given.mask_shape.rank() > 0 ? kF16 : kBF16);
    Check(given, kF32);
    if (device->info().type == "GPU") Check(given, kBF16);
  }

  void Check(const AttentionCase& given, DType dtype) { Check(given, dtype, device); }

  static void Check(const AttentionCase& given, DType dtype, const std::shared_ptr<Device>& on) {
    const AttentionReference expected(given, dtype);
    SCOPED_TRACE(std::string(ToString(dtype)) + ToString(expected.q_shape) + " by " +
                 ToString(expected.k_shape) + ", " + ToString(given.layout));
    const auto matrix = [&](const Shape& shape, const Values& values = {}) {
      return Guarded(on, shape, dtype, given.layout, values);
    };
    const Guarded dq = matrix(expected.q_shape);
    const Guarded dk = matrix(expected.k_shape);
    const Guarded dv = matrix(expected.k_shape);
    AttentionOptions options{given.first_position.has_value(), given.first_position.value_or(0)};
    if (given.mask_shape.rank() > 0) {
      options.mask = Guarded(on, given.mask_shape, given.mask_type, kStrided, expected.mask).tensor;
    }
    const Tensor y =
        Attention(matrix(expected.q_shape, expected.q).tensor.RequireGrad(dq.tensor),
                  matrix(expected.k_shape, expected.k).tensor.RequireGrad(dk.tensor),
                  matrix(expected.k_shape, expected.v).tensor.RequireGrad(dv.tensor), options);
    y.Backward(matrix(expected.q_shape, expected.dy).tensor);

    // A score's error is its weight's relative one. Tensor cores also take rounded weights.
    const double error =
        2 * Epsilon(dtype) + 16 * std::pow(given.spread, 2) * Epsilon(dtype == kF64 ? kF64 : kF32);
    const auto are_near = [&](const Values& actual, const Result& result) {
      return AreNear(actual, result.values, [&](size_t i) {
        return error * result.magnitudes[i] + (dtype == kF16 ? 0x1p-20 : 1e-20);
      });
    };
    EXPECT_TRUE(are_near(y.ToVector<double>(), expected.y));
    EXPECT_TRUE(are_near(dq.Read(), expected.dq));
    EXPECT_TRUE(are_near(dk.Read(), expected.dk));
    EXPECT_TRUE(are_near(dv.Read(), expected.dv));
  }

  // What dropout multiplies each weight by, after the seed 1. With even weights, and values that
  // are rows of the identity, the result shows that.
  Values DropoutFactors(const AttentionCase& given) {
    const Tensor factors(device, {kBatch, given.heads, given.queries, given.keys});
    const Tensor zeros =
        Zeros(device, {kBatch, given.heads, std::max(given.queries, given.keys), given.size});
    const Tensor y(device, {kBatch, given.heads, given.queries, given.size});
    for (int64_t first = 0; first < given.keys; first += given.size) {
      const Tensor v =
          Slice(Identity(device, given.keys + given.size), 1, first, first + given.size);
      const ops::View k = zeros.view().Sliced(2, 0, given.keys);
      device->SetRandSeed(1);
      ops::Attention(device,
                     {zeros.view().Sliced(2, 0, given.queries), k,
                      v.view().Sliced(0, 0, given.keys).BroadcastTo(k.shape())},
                     {y.view()}, {.dropout = given.dropout});
      Copy(Slice(factors, 3, first, first + given.size), Slice(y, 3, 0, given.keys - first));
    }
    Values values = factors.ToVector<double>();
    for (double& value : values) value = value == 0 ? 0 : 1 / (1 - given.dropout);
    return values;
  }

  // What tensors do not offer.
  void CheckDropoutAndMaskGradient(const AttentionCase& given, DType dtype) {
    const AttentionReference expected(given, dtype,
                                      given.dropout > 0 ? DropoutFactors(given) : Values());
    const auto matrix = [&](const Shape& shape, const Values& values = {}) {
      return Guarded(device, shape, dtype, given.layout, values);
    };
    const Guarded q = matrix(expected.q_shape, expected.q), y = matrix(expected.q_shape),
                  dq = matrix(expected.q_shape);
    const Guarded k = matrix(expected.k_shape, expected.k), dk = matrix(expected.k_shape);
    const Guarded v = matrix(expected.k_shape, expected.v), dv = matrix(expected.k_shape);
    const Guarded mask(device, given.mask_shape, given.mask_type, kShifted, expected.mask);
    const Guarded dmask(device, given.mask_shape, given.mask_type, kShifted);
    const Tensor log_sums(device, {kBatch, given.heads, given.queries, 2}),
        seeds(device, {kBatch, given.heads}, kI64);
    const ops::AttentionOptions options{given.first_position.has_value(),
                                        given.first_position.value_or(0), std::nullopt,
                                        given.dropout};
    device->SetRandSeed(1);
    ops::Attention(device, {q.view(), k.view(), v.view(), mask.view()},
                   {y.view(), log_sums.view(), seeds.view()}, options);
    ops::AttentionBackward(device,
                           {matrix(expected.q_shape, expected.dy).view(), q.view(), k.view(),
                            v.view(), mask.view(), y.view(), log_sums.view(), seeds.view()},
                           {dq.view(), dk.view(), dv.view(), dmask.view()}, options);
    const double error = 3 * Epsilon(dtype) + 64 * Epsilon(kF32);
    for (const auto& [found, result] : {std::pair{&y, &expected.y},
                                        {&dq, &expected.dq},
                                        {&dk, &expected.dk},
                                        {&dv, &expected.dv},
                                        {&dmask, &expected.dmask}}) {
      EXPECT_TRUE(AreNear(
          found->Read(), result->values,
          [&, sizes = &result->magnitudes](size_t i) { return error * (*sizes)[i] + 1e-20; }));
    }
  }
};

LABELED_TEST_P(AttentionTest, TakesAnyLengths, label::kMatrixUnits) {
  for (const auto& [queries, keys] :
       {std::pair{1, 1}, {1, 300}, {128, 64}, {130, 67}, {5, 129}, {16, 9}, {70, 20}}) {
    Check({queries, keys});
  }
}

LABELED_TEST_P(AttentionTest, CausalQueriesSeeOnlyEarlierKeys, label::kMatrixUnits) {
  Check({257, 257, 64, 0});
  Check({70, 200, 64, 0});
  Check({200, 70, 64, 0});
  Check({3, 131, 64, 128});     // After a cache.
  Check({150, 150, 64, -100});  // Some see nothing.
}

LABELED_TEST_P(AttentionTest, TheKernelsThatTheTunerMayChooseAreRightToo, label::kMatrixUnits) {
  const bool has_units = HasMatrixUnits();
  for (const std::string sizes :
       {"items: 128 own_rows: 32 tile_rows: 32", "items: 256 own_rows: 64 tile_rows: 64"}) {
    std::string entry = has_units ? "gemm { operands: HALF tensor_cores: true" : "gemm {";
    for (const std::string direction : {"false", "true"}) {
      entry.append(" attentions { queries: 140 keys: 90 head: 64 backward: ").append(direction);
      entry.append(" kind: ").append(has_units ? KindOfMatrixUnits() : "PORTABLE");
      entry.append(" ").append(sizes).append(" }");
    }
    const TempFolder folder;
    const std::string table = folder.Write("table", TableFor(device->info(), entry + " }\n"));
    Check({140, 90, 64, 30}, has_units ? kBF16 : kF32,
          IsCpu() ? device : Reopen("opencl { tuning_table: \"" + table + "\" }"));
  }
}

TEST_P(AttentionTest, TakesEveryHeadSize) {
  for (const int64_t size : {3, 32, 40, 80, 128, 160, 256}) Check({70, 133, size, 50});
  for (const int64_t size : {3, 80, 256}) Check({2, 133, size, 100});
}

LABELED_TEST_P(AttentionTest, HeadsShareKeys, label::kSmallWorkGroups, label::kMatrixUnits) {
  Check({.queries = 70, .keys = 70, .first_position = 0, .heads = 6, .key_heads = 2});
  Check({.queries = 9, .keys = 80, .heads = 3, .key_heads = 1});
}

// On Hopper, a work-group takes several shares of these, and its ring of tiles goes round.
TEST_P(AttentionTest, ManySharesGiveTheBitsOfEachAlone) {
  const bool is_gpu = device->info().type == "GPU";
  const int64_t batch = is_gpu ? 40 : 3;
  for (const int64_t size : {64, 128, 192}) {
    if (size > 64 && !is_gpu) continue;
    const Tensor qkv = FillNormal(Tensor(device, {batch, 330, 8 * size}, is_gpu ? kBF16 : kF32));
    const Tensor dy = FillNormal(Tensor(device, {batch, 330, 4 * size}, qkv.dtype()));
    const auto results = [&](int64_t begin, int64_t end) {
      const Tensor some = Slice(qkv, 0, begin, end).Detach().RequireGrad();
      const Tensor y = PackedAttention(some, 4, 2, {.causal = true});
      y.Backward(Slice(dy, 0, begin, end));
      return Concatenate({y.Detach(), some.grad()}, 2);
    };
    const Tensor all = results(0, batch);
    for (int64_t i = 0; i < batch; ++i) {
      ASSERT_EQ(Max(Abs(Slice(all, 0, i, i + 1) - results(i, i + 1))).Item<double>(), 0)
          << size << ", " << i;
    }
  }
}

// As in decoding: the keys are split, and the heads that share them go together.
LABELED_TEST_P(AttentionTest, FewQueriesTakeALongCache, label::kSmallWorkGroups,
               label::kMatrixUnits) {
  Check({.queries = 1, .keys = 1500, .first_position = 1200, .heads = 4, .key_heads = 1});
  Check({.queries = 1, .keys = 700, .size = 40, .mask_shape = {kBatch, 4, 1, 700}, .heads = 4});
  Check({.queries = 3,
         .keys = 1100,
         .first_position = 600,
         .mask_shape = {1100},
         .mask_type = kF32,
         .heads = 1,
         .key_heads = 1});
}

// The portable kernels would pass the other cases just as well.
LABELED_TEST_P(AttentionTest, HalvesTakeTheTensorCoresThatASpecInsistsOn, label::kMatrixUnits) {
  const bool has_any = device->info().gemm_providers[0] == "TENSOR_CORES";
  const auto forced = has_any ? Reopen("opencl { gemm: TENSOR_CORES }") : device;
  const Tensor x = FillNormal(Tensor(forced, {1, 1, 70, 64}, kBF16));
  Tensor y;
  const std::string launches = Sequence(forced).Record([&] { y = Attention(x, x, x); }).Describe();
  EXPECT_EQ(launches.find("(attention, ") != std::string::npos, has_any) << launches;
}

TEST_P(AttentionTest, WholePartsOfACacheMayBeHidden) {
  const DType dtype = device->info().type == "GPU" ? kBF16 : kF32;
  const Tensor q = FillNormal(Tensor(device, {2, 1, 1, 64}, dtype));
  const Tensor k = FillNormal(Tensor(device, {2, 1, 2000, 64}, dtype));
  const Tensor mask = Zeros(device, {2, 1, 1, 2000}, kBool);
  Fill(Slice(Slice(mask, 0, 0, 1), 3, 1234, 1235), 1);
  const Tensor y = Attention(q, k, k, {.mask = mask});
  EXPECT_EQ(Slice(y, 0, 0, 1).ToVector<double>(),
            Slice(Slice(k, 0, 0, 1), 2, 1234, 1235).ToVector<double>());
  EXPECT_EQ(Slice(y, 0, 1, 2).ToVector<double>(), Values(64));
}

TEST_P(AttentionTest, SamplesHeadsAndRowsMayRepeat) {
  const Shape shape{2, 3, 70, 64};
  const DType dtype = device->info().type == "GPU" ? kBF16 : kF32;
  const auto repeated = [&](int axis) {
    return Expand(Slice(FillNormal(Tensor(device, shape, dtype)), axis, 0, 1), shape);
  };
  const auto packed = [&](const Tensor& x) { return Copy(Tensor(device, shape, dtype), x); };
  const Tensor q = repeated(2), k = repeated(1), v = repeated(0);
  EXPECT_EQ(Attention(q, k, v).ToVector<float>(),
            Attention(packed(q), packed(k), packed(v)).ToVector<float>());
}

// Work-groups take the heads in bands, of 8 MiB of keys and values.
TEST_P(AttentionTest, ManyLongHeadsGoInBands) {
  if (device->info().name.starts_with("llvmpipe")) GTEST_SKIP() << "needs a driver with long loops";
  Check({.queries = 2, .keys = 2100, .size = 128, .heads = 4, .key_heads = 1});
}

// Rows that lie 2^23 or more apart are copied, and a batch that is broadcast is not.
TEST_P(AttentionTest, RowsMayLieFarApartAndBatchesRepeat) {
  for (const int64_t pitch : {(1 << 23) - 8, 1 << 23}) {
    const Tensor room(device, {pitch + 64});
    const auto rows = [&](int64_t batch, int64_t offset) {
      return Tensor::OverBlock(device, room.block(), {batch, 1, 2, 32}, kF32, offset,
                               {0, 0, pitch, 1});
    };
    const auto packed = [&](int64_t offset) {
      return Copy(Tensor(device, {3, 1, 2, 32}),
                  Expand(FillNormal(rows(1, offset)), {3, 1, 2, 32}));
    };
    const Tensor q = packed(0), k = packed(32);
    EXPECT_EQ(Attention(rows(3, 0), rows(3, 32), rows(3, 32)).ToVector<float>(),
              Attention(q, k, k).ToVector<float>());
  }
}

LABELED_TEST_P(AttentionTest, MasksHideOrAdd, label::kMatrixUnits) {
  Check({70, 133, 32, std::nullopt, {kBatch, 1, 1, 133}});
  Check({70, 70, 64, 0, {70, 70}});
  Check({70, 133, 32, std::nullopt, {2, 70, 133}, kF32});
  if (device->info().type == "GPU") Check({140, 200, 128, 70, {2, 140, 200}, kF32}, kBF16);
}

TEST_P(AttentionTest, DropsTheSameWeightsBackwardAndGivesTheGradientOfAMask) {
  for (const DType dtype : {kF32, kBF16}) {
    if (dtype == kBF16 && device->info().type != "GPU") continue;
    CheckDropoutAndMaskGradient({.queries = 70,
                                 .keys = 133,
                                 .mask_shape = {2, 70, 133},
                                 .mask_type = dtype,
                                 .key_heads = 1,
                                 .dropout = 0.3},
                                dtype);
    CheckDropoutAndMaskGradient({.queries = 133,
                                 .keys = 130,
                                 .first_position = 0,
                                 .mask_shape = {kBatch, 2, 133, 130},
                                 .mask_type = dtype,
                                 .dropout = 0.1},
                                dtype);
    CheckDropoutAndMaskGradient(
        {.queries = 11, .keys = 90, .mask_shape = {2, 11, 90}, .mask_type = dtype, .dropout = 0.2},
        dtype);
  }
}

TEST_P(AttentionTest, DropoutTakesEachWeightByItself) {
  constexpr int64_t kLength = 128;
  const Values factors = DropoutFactors({.queries = kLength, .keys = kLength, .dropout = 0.25});
  const auto count = static_cast<double>(factors.size());
  EXPECT_NEAR(std::ranges::count(factors, 0), count / 4, 5 * std::sqrt(count * 3 / 16));
  // Neighbouring keys, queries and heads.
  for (const int64_t apart : {int64_t{1}, int64_t{2}, kLength, kLength + 1, kLength * kLength}) {
    double both = 0;
    for (size_t i = 0; i < factors.size(); ++i)
      both += factors[i] + factors[(i + apart) % factors.size()] == 0 ? 1 : 0;
    EXPECT_NEAR(both, count / 16, 5 * std::sqrt(count / 12)) << apart;
  }
}

// As in PyTorch, such a mask absorbs the scores, so that a query which it covers weighs all alike.
LABELED_TEST_P(AttentionTest, HugeMasksGiveEvenWeights, label::kOtherDrivers) {
  constexpr int64_t kKeys = 80;
  for (const double hidden : {-1e12, double{std::numeric_limits<float>::lowest()}}) {
    const DType dtype = device->info().type == "GPU" && hidden < -1e12 ? kBF16 : kF32;
    const Tensor q = FillNormal(Tensor(device, {1, 1, 5, 32}, dtype));
    const Tensor v = FillNormal(Tensor(device, {1, 1, kKeys, 32}, dtype)).RequireGrad();
    const Tensor y =
        Attention(q, v.Detach(), v, {.mask = Fill(Tensor(device, {5, kKeys}), hidden)});
    Sum(y).Backward();
    const Tensor mean = Mean(Cast(v.Detach(), kF32), 2);
    EXPECT_LT(Max(Abs(y.Detach() - mean)).Item<double>(), 0.01);
    EXPECT_LT(Max(Abs(v.grad() - 5.0 / kKeys)).Item<double>(), 0.001);
  }
}

TEST_P(AttentionTest, TakesAnyLayoutAndType) {
  for (const Layout layout : {kAligned, kShifted, kTransposed, kStrided}) {
    Check({.queries = 20, .keys = 30, .size = 32, .layout = layout});
  }
  for (const DType dtype : {kF64, kF16}) {
    if (Has(dtype)) Check({70, 90, 32, 10}, dtype);
  }
}

TEST_P(AttentionTest, LargeScoresDoNotOverflow) {
  Check({.queries = 9, .keys = 200, .spread = 20});
}

LABELED_TEST_P(AttentionTest, NanStaysWithItsQuery, label::kOtherDrivers) {
  Values values = RandomValues(192, kF32, -1, 1, 1);
  const Tensor keys = Tensor::FromVector(device, values, {1, 1, 3, 64}, kF32);
  values[70] = NAN;
  const Tensor y = Attention(Tensor::FromVector(device, values, {1, 1, 3, 64}, kF32), keys, keys);
  EXPECT_EQ(Sum(IsNan(y), 3).ToVector<int>(), std::vector({0, 64, 0}));
}

TEST_P(AttentionTest, PackedOperandsGiveTheBitsOfTheirSlices) {
  const DType dtype = device->info().type == "GPU" ? kBF16 : kF32;
  const Tensor qkv = FillNormal(Tensor(device, {2, 70, 512}, dtype)).RequireGrad();
  const Tensor dy = FillNormal(Tensor(device, {2, 70, 256}, dtype));
  const auto results = [&](const Tensor& y) {
    qkv.ClearGrad();
    y.Backward(dy);
    return std::array{y.ToVector<double>(), qkv.grad().ToVector<double>()};
  };
  const auto heads = [&](int64_t begin, int64_t end) {
    return Transpose(Slice(Reshape(qkv, {2, 70, 8, 64}), 2, begin, end), 1, 2);
  };
  const Tensor apart = Attention(heads(0, 4), heads(4, 6), heads(6, 8), {.causal = true});
  EXPECT_EQ(results(PackedAttention(qkv, 4, 2, {.causal = true})),
            results(Reshape(Transpose(apart, 1, 2), {2, 70, 256})));
}

TEST_P(AttentionTest, MemoryGrowsWithTheLengthAndNotItsSquare) {
  constexpr int64_t kLength = 2048;
  const Tensor qkv = FillNormal(Tensor(device, {1, kLength, 96})).RequireGrad();
  Sum(PackedAttention(qkv, 1, 1, {.causal = true})).Backward();
  EXPECT_LT(device->memory_stats().peak, kLength * kLength * sizeof(float) / 2);
}

CLEAT_ON_EVERY_DEVICE(AttentionTest);

}  // namespace
}  // namespace cleat::test
