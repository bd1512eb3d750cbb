// Sizes on both sides of those at which the CPU's loops change their path. Operands and results lie
// at odd offsets in one block, and each case runs again with an operand broadcast along either
// axis.
#include <algorithm>
#include <cmath>

#include "conformance/harness.h"

namespace cleat::test {
namespace {

using enum DType;

struct Matrix {
  double operator()(int64_t row, int64_t column) const {
    return (*stored)[tensor.offset() + row * tensor.strides()[0] + column * tensor.strides()[1]];
  }

  Tensor tensor;
  const Values* stored;
};

// Three matrices in one block of small whole numbers, whose sums are exact. `a` may be broadcast.
struct Operands {
  Operands(const std::shared_ptr<Device>& device, const Shape& shape, int broadcast_axis)
      : rows(shape[0]),
        columns(shape[1]),
        stored(RandomValues(3 * shape.count() + 12, kI32, -9, 9, 1)),
        block(Tensor::FromVector(device, stored, {std::ssize(stored)}, kF32)),
        a(At(0, broadcast_axis)),
        b(At(1, -1)),
        out(At(2, -1).tensor) {}

  Values Each(const std::function<double(int64_t row, int64_t column)>& value) const {
    Values values(rows * columns);
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = value(i / columns, i % columns);
    return values;
  }

  // The rows of `a`, or its columns.
  std::vector<Values> Lines(int axis) const {
    std::vector<Values> lines(axis == 1 ? rows : columns);
    for (int64_t i = 0; i < rows * columns; ++i) {
      lines[axis == 1 ? i / columns : i % columns].push_back(a(i / columns, i % columns));
    }
    return lines;
  }

  // Nothing else in the block may have changed.
  testing::AssertionResult HasOut(const Values& expected, double relative = 0) const {
    Values whole = stored;
    std::ranges::copy(expected, whole.begin() + out.offset());
    return AreNear(block.ToVector<double>(), whole, relative);
  }

  Matrix At(int64_t place, int broadcast_axis) const {
    const int64_t offset = place * (rows * columns / 2 + 1) * 2 + 1;
    const Strides strides{broadcast_axis == 0 ? 0 : columns, broadcast_axis == 1 ? 0 : 1};
    return {
        Tensor::OverBlock(block.device(), block.block(), {rows, columns}, kF32, offset, strides),
        &stored};
  }

  int64_t rows;
  int64_t columns;
  Values stored;
  Tensor block;
  Matrix a;
  Matrix b;
  Tensor out;
};

double SumOf(const Values& line, const std::function<double(double)>& term) {
  double sum = 0;
  for (const double value : line) sum += term(value);
  return sum;
}

double MeanOf(const Values& line) {
  return SumOf(line, std::identity()) / static_cast<double>(line.size());
}

Values LogSumsOfRows(const Operands& x) {
  Values logs;
  for (const Values& row : x.Lines(1)) {
    logs.push_back(std::log(SumOf(row, [](double value) { return std::exp(value); })));
  }
  return logs;
}

Values Normalised(const Operands& x, int axis) {
  Values means;
  Values deviations;
  for (const Values& line : x.Lines(axis)) {
    const double mean = means.emplace_back(MeanOf(line));
    const double squares = SumOf(line, [&](double value) { return std::pow(value - mean, 2); });
    deviations.push_back(std::sqrt(squares / static_cast<double>(line.size()) + 1e-5));
  }
  return x.Each([&](int64_t row, int64_t column) {
    const int64_t line = axis == 1 ? row : column;
    return (x.a(row, column) - means[line]) / deviations[line];
  });
}

class ThresholdTest : public DeviceTest {
 protected:
  // Takes each shape with one less, and one more, on `axis` too.
  void Round(int axis, std::initializer_list<Shape> shapes,
             const std::function<void(const Operands&)>& check) {
    for (const Shape& middle : shapes) {
      for (const int64_t step : {-1, 0, 1}) {
        Shape shape = middle;
        shape[axis] += step;
        for (const int broadcast_axis : {-1, 0, 1}) {
          SCOPED_TRACE(ToString(shape) + ", broadcast on " + std::to_string(broadcast_axis));
          check(Operands(threaded_, shape, broadcast_axis));
        }
      }
    }
  }

 private:
  // Three, so that the parts are uneven, whatever the machine has.
  const std::shared_ptr<Device> threaded_ = IsCpu() ? OpenDevice("cpu { threads: 3 }") : device;
};

// A vector, a chain, its round, a tile, rows beside a tile, two threads, three, and prefetching.
TEST_P(ThresholdTest, Elementwise) {
  Round(1,
        {{1, 16},
         {1, 64},
         {1, 128},
         {1, 1024},
         {5, 512},
         {3, 1024},
         {1, 31744},
         {3, 16384},
         {1, 1 << 17}},
        [](const Operands& x) {
          Remainder(x.a.tensor, Abs(x.b.tensor) + 1, x.out);
          EXPECT_TRUE(x.HasOut(x.Each([&](int64_t r, int64_t c) {
            const double divisor = std::fabs(x.b(r, c)) + 1;
            return x.a(r, c) - divisor * std::floor(x.a(r, c) / divisor);
          })));
          Subtract(x.a.tensor, x.b.tensor, x.out);
          EXPECT_TRUE(x.HasOut(x.Each([&](auto r, auto c) { return x.a(r, c) - x.b(r, c); })));
        });
}

TEST_P(ThresholdTest, Reductions) {
  const auto check = [](const Operands& x) {
    for (const int axis : {0, 1}) {
      Values sums;
      Values winners;
      for (const Values& line : x.Lines(axis)) {
        sums.push_back(SumOf(line, std::identity()));
        winners.push_back(static_cast<double>(std::ranges::max_element(line) - line.begin()));
      }
      EXPECT_TRUE(AreNear(Sum(x.a.tensor, axis).ToVector<double>(), sums)) << "axis " << axis;
      EXPECT_TRUE(AreNear(ArgMax(x.a.tensor, axis).ToVector<double>(), winners)) << "axis " << axis;
    }
  };
  // Four vectors, a chain's round, a tile, a band of columns, and a segment of a row.
  Round(1, {{5, 64}, {5, 128}, {5, 1024}, {5, 4096}, {2, 16384}}, check);
  // Rows at once, a run of them, a band of rows, and a segment of a column.
  Round(0, {{4, 130}, {64, 130}, {128, 128}, {4096, 4}}, check);
}

TEST_P(ThresholdTest, SoftmaxAndCrossEntropy) {
  const auto check = [](const Operands& x) {
    const Values logs = LogSumsOfRows(x);
    Softmax(x.a.tensor, 1, x.out);
    EXPECT_TRUE(x.HasOut(x.Each([&](auto r, auto c) { return std::exp(x.a(r, c) - logs[r]); }),
                         64 * Epsilon(kF32)));
    const Tensor last = Fill(Tensor(x.out.device(), {}, kI64), x.columns - 1);
    Values losses;
    for (int64_t r = 0; r < x.rows; ++r) losses.push_back(logs[r] - x.a(r, x.columns - 1));
    const Tensor found =
        CrossEntropy(x.a.tensor, Expand(last, {x.rows}), {.reduction = Reduction::kNone});
    EXPECT_TRUE(AreNear(found.ToVector<double>(), losses, 0, 128 * Epsilon(kF32)));
  };
  // Four vectors, two rows in a tile, one, and the longest row that is done whole.
  Round(1, {{3, 64}, {3, 512}, {3, 1024}, {2, 1 << 16}}, check);
  // The rows that fill a tile, and those that take two threads.
  Round(0, {{102, 10}, {122, 10}}, check);
}

TEST_P(ThresholdTest, LayerNorm) {
  const auto check = [](const Operands& x) {
    Values expected = Normalised(x, 1);
    for (int64_t i = 0; i < std::ssize(expected); ++i) expected[i] *= x.b(0, i % x.columns);
    const Tensor weight = Reshape(Slice(x.b.tensor, 0, 0, 1), {x.columns});
    EXPECT_TRUE(AreNear(LayerNorm(x.a.tensor, {weight}).ToVector<double>(), expected, 0, 1e-5));
  };
  Round(1, {{3, 64}, {3, 128}, {3, 1024}}, check);  // Four vectors, a chain's round, and a tile.
  Round(0, {{32, 600}, {224, 128}}, check);         // Two parts for two threads, and eight.
}

TEST_P(ThresholdTest, BatchNorm) {
  const auto check = [](const Operands& x) {
    EXPECT_TRUE(AreNear(BatchNorm(x.a.tensor).ToVector<double>(), Normalised(x, 0), 0, 1e-5));
  };
  Round(1, {{40, 16}, {3, 16384}}, check);  // A vector, and a row that is worth a thread.
  Round(0, {{32, 17}, {128, 128}}, check);  // A run, and a segment.
}

// Pairs of pixels, side by side in images of one row each.
TEST_P(ThresholdTest, Pooling) {
  const auto check = [](const Operands& x) {
    const Tensor images = Permute(Reshape(x.a.tensor, {x.rows / 4, 1, 4, x.columns}), {0, 3, 1, 2});
    Values largest;
    Values means;
    for (int64_t i = 0; i < x.rows * x.columns / 2; ++i) {
      const int64_t row = i / x.columns * 2;
      const int64_t column = i % x.columns;
      largest.push_back(std::max(x.a(row, column), x.a(row + 1, column)));
      means.push_back((x.a(row, column) + x.a(row + 1, column)) / 2);
    }
    const auto read = [](const Tensor& y) { return Permute(y, {0, 2, 3, 1}).ToVector<double>(); };
    EXPECT_TRUE(AreNear(read(MaxPool2d(images, {1, 2})), largest));
    EXPECT_TRUE(AreNear(read(AveragePool2d(images, {1, 2})), means));
  };
  // A vector, a row of the result that fills a tile, and rows for two threads.
  Round(1, {{8, 16}, {8, 512}, {12, 4096}}, check);
}

// Two threads, which share out the columns or the rows.
TEST_P(ThresholdTest, Indexing) {
  const auto check = [](const Operands& x) {
    const auto chosen = [&](int64_t r, int64_t c) {
      return static_cast<int64_t>(std::fabs(x.b(r, c))) % x.rows;
    };
    const Tensor indices =
        Tensor::FromVector(x.out.device(), x.Each(chosen), {x.rows, x.columns}, kI32);
    Gather(x.a.tensor, 0, indices, x.out);
    EXPECT_TRUE(x.HasOut(x.Each([&](auto r, auto c) { return x.a(chosen(r, c), c); })));
    Values sums = x.Each(x.b);
    for (int64_t i = 0; i < std::ssize(sums); ++i) {
      const int64_t r = i / x.columns;
      const int64_t c = i % x.columns;
      sums[chosen(r, c) * x.columns + c] += x.a(r, c);
    }
    ScatterAdd(x.b.tensor, 0, indices, x.a.tensor, x.out);
    EXPECT_TRUE(x.HasOut(sums));
  };
  Round(1, {{4, 8192}}, check);
  Round(0, {{8192, 4}}, check);
}

// The tile in which rows are converted, and two threads.
TEST_P(ThresholdTest, Copies) {
  Round(1, {{3, 512}, {2, 1 << 18}}, [](const Operands& x) {
    Copy(x.out, x.a.tensor);
    EXPECT_TRUE(x.HasOut(x.Each(x.a)));
    const Tensor backwards = Arange(x.out.device(), static_cast<double>(x.rows - 1), -1, -1, kI64);
    const Tensor narrow(x.out.device(), x.out.shape(), kBF16);
    EXPECT_TRUE(AreNear(CopyRows(narrow, x.a.tensor, {.gather = backwards}).ToVector<double>(),
                        x.Each([&](auto r, auto c) { return x.a(x.rows - 1 - r, c); })));
  });
}

CLEAT_ON_EVERY_DEVICE(ThresholdTest);

}  // namespace
}  // namespace cleat::test
