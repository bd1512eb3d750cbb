#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "conformance/harness.h"

namespace cleat::test {
namespace {

using enum DType;
using enum Layout;

bool Precedes(double a, double b) { return a < b || (!std::isnan(a) && std::isnan(b)); }

class SortTest : public DeviceTest {
 protected:
  // With many equal values. The rows lie along the last axis, or if they are `turned` the first.
  void Check(DType dtype, int64_t rows, int64_t length, int64_t kept, bool descends,
             bool turned = false) {
    SCOPED_TRACE(std::to_string(kept) + " of " + std::to_string(length));
    Values x = RandomValues(rows * length, kI32, -100, 100, 1);
    for (size_t i = 3; IsFloating(dtype) && i < x.size(); i += 50)
      x[i] = i % 4 == 1 ? NAN : INFINITY;
    const Guarded input(device, {rows, length}, dtype, kShifted, x);
    const Guarded values(device, {rows, kept}, dtype, kShifted);
    const Guarded indices(device, {rows, kept}, kI64, kShifted);
    const auto view = [&](const Guarded& each) {
      return turned ? each.view().Transposed() : each.view();
    };
    ops::Sort(device, view(input), {view(values), view(indices)}, {turned ? 0 : 1, descends});

    Values want_values;
    Values want_indices;
    for (int64_t row = 0; row < rows; ++row) {
      const double* own = &x[row * length];
      std::vector<int> order(length);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, [&](int a, int b) {
        return descends ? Precedes(own[b], own[a]) : Precedes(own[a], own[b]);
      });
      for (const int i : std::span(order).first(kept))
        want_values.push_back(own[i]), want_indices.push_back(i);
    }
    EXPECT_TRUE(AreNear(values.Read(), want_values));
    EXPECT_TRUE(AreNear(indices.Read(), want_indices));
  }

  Values Drawn(const Values& weights, int64_t rows, int64_t samples, bool replaces) {
    const Tensor y(device, {rows, samples}, kI64);
    const Tensor row = Tensor::FromVector(device, weights, {1, std::ssize(weights)}, kF32);
    ops::Multinomial(device, Expand(row, {rows, -1}).view(), y.view(), replaces);
    return y.ToVector<double>();
  }
};

// The first runs have 128 elements, and are then merged in pairs.
LABELED_TEST_P(SortTest, IsStableAtEveryLength, label::kOtherDrivers, label::kSmallWorkGroups) {
  for (const int64_t length : {1, 128, 129, 256, 700})
    Check(kF32, 3, length, length, /*descends=*/false);
}

TEST_P(SortTest, KeepsOnlyTheFirstInEitherOrder) {
  for (const int64_t kept : {0, 1, 50, 129, 5000, 20001})
    Check(kF32, 2, 20001, kept, /*descends=*/true);
  Check(kI64, 5, 300, 300, /*descends=*/false);
  Check(kBF16, 5, 300, 7, /*descends=*/true, /*turned=*/true);
}

TEST_P(SortTest, PassesEachGradientToItsElement) {
  const Tensor x = Tensor::FromVector<float>(device, {3, 1, 2}, {3}).RequireGrad();
  Sort(x).Backward(Tensor::FromVector<float>(device, {1, 10, 100}, {3}));
  EXPECT_EQ(x.grad().ToVector<double>(), (Values{100, 1, 10}));
}

TEST_P(SortTest, SearchesRowsOfEveryLength) {
  for (const int64_t length : {0, 1, 2, 7, 8, 100}) {
    Values sorted = RandomValues(length, kI32, -9, 9, 1);
    std::ranges::sort(sorted);
    if (length > 2) sorted.back() = NAN;
    Values values = RandomValues(40, kI32, -11, 11, 2);
    values[0] = NAN;
    for (const bool counts_equal : {false, true}) {
      Values expected;
      for (const double value : values) {
        const auto is_before = [&](double each) {
          return counts_equal ? !Precedes(value, each) : Precedes(each, value);
        };
        expected.push_back(static_cast<double>(std::ranges::count_if(sorted, is_before)));
      }
      EXPECT_EQ(SearchSorted(Tensor::FromVector(device, sorted, {length}, kF32),
                             Tensor::FromVector(device, values, {40}, kF32), counts_equal)
                    .ToVector<double>(),
                expected);
    }
  }
}

TEST_P(SortTest, MultinomialFollowsItsWeights) {
  constexpr int64_t kCount = 20000;
  const Values weights = {0, 1, 0, 6, 3, 0};
  for (const Values& drawn : {Drawn(weights, 2, kCount / 2, /*replaces=*/true),
                              Drawn(weights, kCount, 1, /*replaces=*/false)}) {
    for (size_t i = 0; i < weights.size(); ++i) {
      const double expected = weights[i] / 10 * kCount;
      EXPECT_NEAR(std::ranges::count(drawn, i), expected, 5 * std::sqrt(expected));
    }
  }
  const Values distinct = Drawn(weights, 50, 3, /*replaces=*/false);
  for (auto row = distinct.begin(); row != distinct.end(); row += 3)
    EXPECT_EQ(std::set(row, row + 3), (std::set<double>{1, 3, 4}));
}

TEST_P(SortTest, MultinomialReportsWhatIsNoDistribution) {
  for (const Values& weights : {Values{0, 0}, {1, -1}, {1, NAN}, {1, INFINITY}}) {
    EXPECT_ERROR(OutOfRange, Drawn(weights, 2, 1, /*replaces=*/false), "weights must be finite");
  }
  EXPECT_ERROR(InvalidArgument, Drawn({1, 1}, 1, 3, /*replaces=*/false),
               "3 different classes out of 2");
}

CLEAT_ON_EVERY_DEVICE(SortTest);

}  // namespace
}  // namespace cleat::test
