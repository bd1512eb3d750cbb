#include <cmath>

#include "conformance/images.h"

namespace cleat::test {
namespace {

using enum DType;
using enum Layout;

struct PoolingCase {
  Shape x;
  Size2d size;
  PoolOptions options;
  Size2d positions;  // As PyTorch has them.
  ImageLayout layout = {};
  DType dtype = kF32;
};

struct PoolingReference {
  PoolingReference(const PoolingCase& pool, bool takes_max, const Shape& shape, const Values& xs,
                   const Values& dys)
      : y(shape.count()), dx(pool.x.count()) {
    const Size2d stride = pool.options.stride.value_or(pool.size);
    const Size2d padding = pool.options.padding;
    for (int64_t at = 0; at < shape.count(); ++at) {
      const auto [image, channel, down, across] = PlaceOf(at, shape);
      std::vector<int64_t> covered;
      int64_t padded = 0;
      for (int64_t tap = 0; tap < pool.size.height * pool.size.width; ++tap) {
        const int64_t row = down * stride.height - padding.height +
                            tap / pool.size.width * pool.options.dilation.height;
        const int64_t column = across * stride.width - padding.width +
                               tap % pool.size.width * pool.options.dilation.width;
        padded += row < pool.x[2] + padding.height && column < pool.x[3] + padding.width ? 1 : 0;
        if (row < 0 || row >= pool.x[2] || column < 0 || column >= pool.x[3]) continue;
        const int64_t next = IndexOf({image, channel, row, column}, pool.x);
        if (!takes_max || covered.empty()) covered.push_back(next);
        if (takes_max && (xs[next] > xs[covered[0]] || std::isnan(xs[next]))) covered[0] = next;
      }
      const auto divisor = static_cast<double>(
          !takes_max && pool.options.counts_padding ? padded : std::ssize(covered));
      for (const int64_t source : covered) {
        y.Add(at, xs[source] / divisor);
        dx.Add(source, dys[at] / divisor);
      }
    }
  }

  Sums y;
  Sums dx;
};

class PoolingTest : public DeviceTest {
 protected:
  void Check(const PoolingCase& pool, bool takes_max, Values xs = {}) {
    SCOPED_TRACE((takes_max ? "max of " : "mean of ") + std::string(ToString(pool.dtype)) +
                 ToString(pool.x) + ", " + ToString(pool.layout.layout));
    const Shape shape{pool.x[0], pool.x[1], pool.positions.height, pool.positions.width};
    if (xs.empty()) xs = RandomValues(pool.x.count(), pool.dtype, -2, 1, 1);
    const Values dys = RandomValues(shape.count(), pool.dtype, -1, 1, 2);
    const PoolingReference expected(pool, takes_max, shape, xs, dys);
    const auto images = [&](const Shape& sizes, const Values& values = {}) {
      return GuardedImages(device, sizes, pool.dtype, pool.layout, values);
    };
    const auto function = takes_max ? MaxPool2d : AveragePool2d;
    const double error = 16 * Epsilon(pool.dtype == kF64 ? kF64 : kF32);

    const GuardedImages x = images(pool.x, xs);
    const GuardedImages y = images(shape);
    function(x.tensor, pool.size, pool.options, y.tensor);
    EXPECT_TRUE(AreNear(y.Read(), expected.y, takes_max ? 0 : error, pool.dtype));
    const GuardedImages dx = images(pool.x);
    function(x.tensor.RequireGrad(dx.tensor), pool.size, pool.options, {})
        .Backward(images(shape, dys).tensor);
    EXPECT_TRUE(AreNear(dx.Read(), expected.dx, error, pool.dtype));
  }
};

LABELED_TEST_P(PoolingTest, TakesAnyWindow, label::kOtherDrivers) {
  for (const bool takes_max : {true, false}) {
    for (const PoolingCase& pool : std::vector<PoolingCase>{
             {{2, 36, 9, 8}, 2, {}, {4, 4}},
             {{2, 20, 11, 12}, 3, {.stride = 2, .padding = 1}, {6, 6}},
             {{1, 20, 12, 8}, 3, {.stride = 2, .padding = 1, .ceil_mode = true}, {7, 5}},
             {{1, 20, 12, 8}, 3, {.stride = 2, .padding = 1, .counts_padding = false}, {6, 4}},
             {{1, 4, 5, 5}, 2, {.padding = 1, .ceil_mode = true}, {3, 3}},
             {{2, 5, 7, 9}, {2, 3}, {.stride = Size2d(3, 1)}, {2, 7}},
             {{1, 20, 18, 17}, 17, {.stride = 1}, {2, 1}},
             {{0, 4, 4, 4}, 2, {}, {2, 2}}}) {
      Check(pool, takes_max);
    }
  }
  Check({{2, 8, 10, 11}, 3, {.stride = 2, .padding = 1, .dilation = {2, 3}}, {4, 4}}, true);
}

TEST_P(PoolingTest, TakesAnyLayoutAndType) {
  const PoolOptions options{.stride = 2, .padding = 1};
  for (const ImageLayout layout : {ImageLayout{kAligned, false}, {kShifted}, {kPitched}}) {
    Check({{2, 8, 7, 6}, 3, options, {4, 3}, layout}, true);
  }
  for (const DType dtype : {kF64, kF16, kBF16}) {
    if (Has(dtype)) Check({{2, 12, 7, 6}, 3, options, {4, 3}, {}, dtype}, dtype != kF16);
  }
}

LABELED_TEST_P(PoolingTest, NanWinsAndSoDoesTheFirstOfEquals, label::kOtherDrivers,
               label::kSmallWorkGroups) {
  Values xs;
  for (int channel = 0; channel < 5; ++channel) {
    xs.insert(xs.end(), {1, NAN, 7, 2, 3, 3, 3, 3, -INFINITY, -INFINITY, -INFINITY, -INFINITY, 0, 1,
                         1, INFINITY});
  }
  Check({{1, 20, 2, 2}, 2, {}, 1}, true, xs);
}

TEST_P(PoolingTest, EpiloguesChangeNoBit) {
  const Tensor x = ChannelsLast(FillNormal(Tensor(device, {2, 8, 9, 9}))).RequireGrad();
  std::vector<Tensor> results;
  const auto step = [&] {
    x.ClearGrad();
    const Tensor y = Reshape(MaxPool2d(Relu(x), 3, {.stride = 2}) * 3, {2, -1});
    y.Backward(y.Detach());
    results.insert(results.end(), {y, x.grad()});
  };
  step();
  Sequence sequence(device);
  sequence.Record(step).Run();
  EXPECT_NE(sequence.Describe().find("MaxPool2dBackward+Relu"), std::string::npos)
      << sequence.Describe();
  for (const size_t i : {0, 1})
    EXPECT_EQ(results[i].ToVector<float>(), results[i + 2].ToVector<float>());
}

TEST_P(PoolingTest, IndicesArePlacesInTheImage) {
  const Shape shape{2, 3, 9, 11};
  const PoolOptions options{.stride = Size2d{2, 3}, .padding = 1, .dilation = Size2d{2, 1}};
  const Tensor x = FillNormal(Tensor(device, shape)).RequireGrad();
  const Tensor y = MaxPool2d(x, 3, options);
  const Tensor dy = FillNormal(Tensor(device, y.shape()));
  y.Backward(dy);
  const Tensor indices(device, y.shape(), DType::kI64), dx(device, shape);
  ops::MaxPool2d(device, x.view(),
                 {.y = Tensor(device, y.shape()).view(), .indices = indices.view()}, 3, options);
  ops::MaxPool2dBackward(device, {.dy = dy.view(), .indices = indices.view()}, dx.view(), 3,
                         options);
  EXPECT_EQ(Gather(Reshape(x.Detach(), {6, -1}), 1, Reshape(indices, {6, -1})).ToVector<float>(),
            y.ToVector<float>());
  EXPECT_EQ(dx.ToVector<float>(), x.grad().ToVector<float>());
}

CLEAT_ON_EVERY_DEVICE(PoolingTest);

}  // namespace
}  // namespace cleat::test
