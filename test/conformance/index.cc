#include <array>
#include <cmath>
#include <numeric>

#include "conformance/harness.h"

namespace cleat::test {
namespace {

using enum DType;
using enum Layout;

// The row-major position, in `table`, of element `i` of `shape` with `index` on `axis`.
int64_t Chosen(int64_t i, const Shape& shape, const Shape& table, int axis, double index) {
  int64_t position = 0;
  int64_t stride = 1;
  for (int other = shape.rank() - 1; other >= 0; --other) {
    const auto own = static_cast<int64_t>(index) + (index < 0 ? table[axis] : 0);
    position += (other == axis ? own : i % shape[other]) * stride;
    stride *= table[other];
    i /= shape[other];
  }
  return position;
}

class IndexTest : public DeviceTest {
 protected:
  void Check(DType dtype, DType index_type, const Shape& table, int axis, const Shape& shape,
             Layout layout) {
    SCOPED_TRACE(std::string(ToString(dtype)) + ToString(table) + " by " + ToString(shape) +
                 " on axis " + std::to_string(axis) + ", " + ToString(layout));
    const auto limit = static_cast<double>(table[axis]);
    const Values indices = RandomValues(shape.count(), index_type, -limit - 0.9, limit, 1);
    // Whole numbers, so that their sums are exact.
    const DType whole = IsFloating(dtype) ? kI32 : dtype;
    const Values x = RandomValues(table.count(), whole, -9, 9, 2);
    const Values source = RandomValues(shape.count(), whole, -9, 9, 3);
    const Tensor chooser = Guarded(device, shape, index_type, layout, indices).tensor;
    const Guarded input(device, table, dtype, layout, x);
    const Guarded gathered(device, shape, dtype, layout);
    const Guarded scattered(device, table, dtype, layout);
    Gather(input.tensor, axis, chooser, gathered.tensor);
    ScatterAdd(input.tensor, axis, chooser, Guarded(device, shape, dtype, layout, source).tensor,
               scattered.tensor);

    Values want_gathered;
    Values want_scattered = x;
    for (int64_t i = 0; i < shape.count(); ++i) {
      const int64_t at = Chosen(i, shape, table, axis, indices[i]);
      want_gathered.push_back(x[at]);
      want_scattered[at] += source[i];
    }
    for (double& value : want_scattered) value = RoundTo(dtype, value);
    EXPECT_TRUE(AreNear(gathered.Read(), want_gathered));
    EXPECT_TRUE(AreNear(scattered.Read(), want_scattered));
    EXPECT_TRUE(AreNear(input.Read(), x));
  }
};

LABELED_TEST_P(IndexTest, GathersAndScattersOnAnyAxis, label::kOtherDrivers) {
  for (const Layout layout : {kAligned, kStrided, kTransposed}) {
    Check(kF32, kI64, {7, 5, 6}, 0, {20, 4, 6}, layout);
    Check(kF32, kI64, {7, 5, 6}, 1, {7, 9, 3}, layout);
    Check(kF32, kI64, {7, 5, 6}, 2, {2, 5, 1}, layout);
  }
  Check(kF32, kI64, {3}, 0, {0}, kAligned);
}

LABELED_TEST_P(IndexTest, EveryLengthHasARightTail, label::kSmallWorkGroups) {
  for (const int64_t length : {1, 255, 256, 257, 70001}) {
    Check(kF32, kI64, {100}, 0, {length}, kShifted);
    Check(kF32, kI64, {5, length}, 0, {3, length}, kShifted);
  }
}

TEST_P(IndexTest, TakesEveryType) {
  for (const DType dtype : {kF64, kF16, kBF16, kI64, kI32, kU8, kBool}) {
    if (Has(dtype)) Check(dtype, SizeOf(dtype) == 2 ? kU8 : kI32, {9, 4}, 0, {30, 4}, kShifted);
  }
}

LABELED_TEST_P(IndexTest, TakeChoosesWholeSlices, label::kOtherDrivers) {
  const Tensor x = Reshape(Arange(device, 0, 6), {3, 2});
  const Tensor indices = Tensor::FromVector<int32_t>(device, {1, 0, -1, 1}, {2, 2});
  const Guarded rows(device, {2, 2, 2}, kBF16, kTransposed);
  Take(x, 0, indices, rows.tensor);
  EXPECT_TRUE(AreNear(rows.Read(), {2, 3, 0, 1, 4, 5, 2, 3}));
  const Tensor columns = Take(x, 1, indices);
  EXPECT_EQ(columns.shape(), (Shape{3, 2, 2}));
  EXPECT_EQ(columns.ToVector<double>(), (Values{1, 0, 1, 1, 3, 2, 3, 3, 5, 4, 5, 5}));
}

LABELED_TEST_P(IndexTest, OnlyAnEmbeddingRefusesNegativeIndices, label::kOtherDrivers) {
  const Tensor table = Tensor::FromVector(device, Values{1, 2, 3}, {3, 1}, DType::kF32);
  const Tensor last = Fill(Tensor(device, {1}, DType::kI32), -1);
  EXPECT_EQ(Take(table, 0, last).Item<int>(), 3);
  EXPECT_ERROR(OutOfRange, Embed(table, last).Item<int>(), "in [0, 3), got -1");
}

LABELED_TEST_P(IndexTest, WholeRowsAddUpWhereTheyMeet, label::kOtherDrivers) {
  const Tensor table = Zeros(device, {3, 33}).RequireGrad();
  const Tensor rows = Tensor::FromVector<int64_t>(device, {2, 0, 2, 2}, {4});
  Sum(Take(table, 0, rows)).Backward();
  Values expected(33, 1);
  expected.resize(66, 0);
  expected.resize(99, 3);
  EXPECT_EQ(table.grad().ToVector<double>(), expected);
}

TEST_P(IndexTest, AnEmbeddingsGradientAddsRowsInOrder) {
  for (const auto& [length, count, width] :
       {std::array<int64_t, 3>{70001, 3, 33}, {4500, 700, 260}, {4096, 5, 31}, {32768, 2, 32}}) {
    const Values rows = RandomValues(length, kI32, 0, static_cast<double>(count), 1);
    const Values slopes = RandomValues(length * width, kF32, -1, 1, 2);
    const Guarded gradient(device, {count, width}, kF32, kPitched);
    const Tensor table = Zeros(device, {count, width}).RequireGrad(gradient.tensor);
    const Tensor dy = Tensor::FromVector(device, slopes, {length, width}, kF32);
    Take(table, 0, Guarded(device, {length}, kI32, kStrided, rows).tensor).Backward(dy);
    std::vector<float> sums(count * width);
    for (int64_t i = 0; i < length * width; ++i) {
      sums[static_cast<int64_t>(rows[i / width]) * width + i % width] +=
          static_cast<float>(slopes[i]);
    }
    EXPECT_TRUE(AreNear(gradient.Read(), {sums.begin(), sums.end()}));

    const Tensor wrong = Fill(Tensor(device, {length, 1}, kI64), static_cast<double>(count));
    ScatterAdd(gradient.tensor, 0, Expand(wrong, dy.shape()), dy, gradient.tensor);
    EXPECT_ERROR(InvalidArgument, device->Sync(), "got " + std::to_string(count));
  }
}

TEST_P(IndexTest, SumsAreMadeInOrderAndWideEnough) {
  const Values values = RandomValues(5000, kF32, -1, 1, 1);
  const Tensor first = Zeros(device, {5000}, kI64);
  float sum = 0;
  for (const double value : values) sum += static_cast<float>(value);
  const Tensor source = Tensor::FromVector(device, values, {5000}, kF32);
  EXPECT_EQ(ScatterAdd(Zeros(device, {1}), 0, first, source).Item<float>(), sum);
  const Tensor ones = Fill(Tensor(device, {5000}, kBF16), 1);
  EXPECT_EQ(ScatterAdd(Zeros(device, {1}, kBF16), 0, first, ones).Item<float>(), 4992);
}

LABELED_TEST_P(IndexTest, AnIndexOutOfRangeIsThrownByTheNextRead, label::kOtherDrivers) {
  for (const int64_t index : {int64_t{3}, int64_t{-4}, INT64_MAX, INT64_MIN}) {
    const Guarded x(device, {3}, kF32, kAligned, {1, 2, 3});
    const Tensor indices = Tensor::FromVector<int64_t>(device, {2, index}, {2});
    const Tensor gathered = Gather(x.tensor, 0, indices);
    EXPECT_ERROR(InvalidArgument, gathered.ToVector<float>(), "[-3, 3)",
                 "got " + std::to_string(index), "element 1");
    EXPECT_EQ(gathered.ToVector<double>(), (Values{3, 0}));
    ScatterAdd(x.tensor, 0, indices, x.tensor.Detach() * 2, x.tensor);
    EXPECT_ERROR(InvalidArgument, device->Sync(), "[-3, 3)", "element 1");
    EXPECT_TRUE(AreNear(x.Read(), {1, 2, 5}));
  }
  const Tensor many = Zeros(device, {40000}, kI64);
  Fill(Slice(many, 0, 39999, 40000), 3);
  const Tensor sums = ScatterAdd(Zeros(device, {3}), 0, many, Zeros(device, {40000}));
  EXPECT_ERROR(InvalidArgument, sums.ToVector<float>(), "got 3", "element 39999");
}

// Lines of more than 1,024 indices are sorted first, unless they choose whole rows.
TEST_P(IndexTest, OtherScattersTakeTheirValuesInOrder) {
  using enum ops::ScatterOp;
  for (const auto& [op, length, width] : {std::tuple{kAssign, 30, 3},
                                          {kAssign, 40000, 3},
                                          {kAssign, 5000, 33},
                                          {kMultiply, 30, 3},
                                          {kMax, 1025, 3},
                                          {kMin, 30, 3}}) {
    const Values rows = RandomValues(length, kI64, -20, 19, 1);
    Values source = RandomValues(int64_t{length} * width, kI32, -4, 4, 2);
    source[1] = NAN;
    Values expected = RandomValues(int64_t{21} * width, kI32, -4, 4, 3);
    const Guarded x(device, {21, width}, kF32, kShifted, expected);
    const Guarded chooser(device, {length}, kI64, kAligned, rows);
    ops::PutAt(device, op, {x.view(), {chooser.view()}},
               Guarded(device, {length, width}, kF32, kShifted, source).view());
    for (size_t i = 0; i < source.size(); ++i) {
      double& own = expected[(static_cast<int64_t>(rows[i / width]) + 21) % 21 * width + i % width];
      if (op == kMultiply) own *= source[i];
      if (op == kAssign || std::isnan(source[i]) || (op == kMax && source[i] > own) ||
          (op == kMin && source[i] < own))
        own = source[i];
    }
    EXPECT_TRUE(AreNear(x.Read(), expected)) << static_cast<int>(op) << " " << length;
  }
}

TEST_P(IndexTest, SeveralIndicesBroadcastTogether) {
  Values values(24);
  std::iota(values.begin(), values.end(), 0);
  const Guarded x(device, {2, 3, 4}, kF32, kTransposed, values);
  const Tensor rows = Tensor::FromVector<int64_t>(device, {2, -3}, {2, 1});
  const Tensor columns = Tensor::FromVector<int64_t>(device, {1, -1}, {2});
  const ops::MultiIndexInputs inputs{x.view(), {rows.view(), columns.view()}, 1};
  const Tensor y(device, ops::TakeAtShape(inputs));
  ops::TakeAt(device, inputs, y.view());
  EXPECT_EQ(y.shape(), (Shape{2, 2, 2}));
  EXPECT_EQ(y.ToVector<double>(), (Values{9, 11, 1, 3, 21, 23, 13, 15}));
  ops::PutAt(device, ops::ScatterOp::kAdd, inputs, y.view());
  for (const double chosen : y.ToVector<double>()) values[static_cast<size_t>(chosen)] *= 2;
  EXPECT_EQ(x.Read(), values);

  // Merged, row 0 and column 4 would be row 1 and column 0.
  Fill(columns, 4);
  ops::PutAt(device, ops::ScatterOp::kAdd, inputs, y.view());
  EXPECT_ERROR(OutOfRange, device->Sync(), "[-4, 4), got 4");
  EXPECT_EQ(x.Read(), values);
}

TEST_P(IndexTest, MasksChooseInRowMajorOrder) {
  const Shape shape{70, 90};
  const Values mask = RandomValues(shape.count(), kBool, 0, 1, 1);
  const Values x = RandomValues(shape.count(), kF32, -1, 1, 2);
  Values coordinates;
  Values chosen;
  Values doubled = x;
  for (int64_t i = 0; i < shape.count(); ++i) {
    if (mask[i] == 0) continue;
    const auto [row, column] = std::div(i, shape[1]);
    coordinates.insert(coordinates.end(), {static_cast<double>(row), static_cast<double>(column)});
    chosen.push_back(x[i]);
    doubled[i] *= 2;
  }
  const Guarded truths(device, shape, kBool, kTransposed, mask);
  const Guarded input(device, shape, kF32, kTransposed, x);
  EXPECT_EQ(Nonzero(truths.tensor).ToVector<double>(), coordinates);
  Tensor y;
  for (const int64_t count : {int64_t{5}, std::ssize(chosen) + 2}) {
    y = Tensor(device, {count});
    ops::MaskedSelect(device, {input.view(), truths.view()}, y.view());
    Values expected = chosen;
    expected.resize(count);
    EXPECT_EQ(y.ToVector<double>(), expected);
  }
  ops::MaskedScatter(device, {input.view(), truths.view()}, (y * 2).view(), input.view());
  EXPECT_EQ(input.Read(), doubled);
  ops::MaskedScatter(device, {input.view(), truths.view()}, Slice(y, 0, 0, 5).view(), input.view());
  EXPECT_ERROR(OutOfRange, device->Sync(), "indices must be in");
}

CLEAT_ON_EVERY_DEVICE(IndexTest);

}  // namespace
}  // namespace cleat::test
