#include <cmath>
#include <random>

#include "conformance/images.h"
#include "support/temp_folder.h"
#include "support/tuning_table.h"

namespace cleat::test {
namespace {

LABEL_THIS_FILE(label::kAvx2, label::kGuardPages);

using enum DType;
using enum Layout;

// A convolution from x to y. Its transpose is checked too, from y back to x.
struct ConvCase {
  Shape x;
  int64_t outputs;
  Size2d size;
  ConvOptions options = {};
  ImageLayout layout = {};

  Shape w() const { return {outputs, x[1] / options.groups, size.height, size.width}; }

  // How far the window can move, along both axes.
  Size2d room() const {
    return {x[2] + 2 * options.padding.height - options.dilation.height * (size.height - 1) - 1,
            x[3] + 2 * options.padding.width - options.dilation.width * (size.width - 1) - 1};
  }

  Shape y() const {
    return {x[0], outputs, room().height / options.stride.height + 1,
            room().width / options.stride.width + 1};
  }
};

// Each of the three tensors from the other two, and the sums of y's channels.
struct ConvReference {
  ConvReference(const ConvCase& conv, const Values& xs, const Values& ws, const Values& ys)
      : x(conv.x.count()), w(conv.w().count()), y(conv.y().count()), channels(conv.outputs) {
    const auto& [stride, padding, dilation, groups] = conv.options;
    const Shape w_shape = conv.w();
    const Shape y_shape = conv.y();
    const int64_t terms = w_shape[1] * w_shape[2] * w_shape[3];
    for (int64_t at_y = 0; at_y < y_shape.count(); ++at_y) {
      const auto [image, output, down, across] = PlaceOf(at_y, y_shape);
      channels.Add(output, ys[at_y]);
      for (int64_t at_w = output * terms; at_w < (output + 1) * terms; ++at_w) {
        const auto [same, input, i, j] = PlaceOf(at_w, w_shape);
        const int64_t row = down * stride.height - padding.height + i * dilation.height;
        const int64_t column = across * stride.width - padding.width + j * dilation.width;
        if (row < 0 || row >= conv.x[2] || column < 0 || column >= conv.x[3]) continue;
        const int64_t channel = output / (conv.outputs / groups) * w_shape[1] + input;
        const int64_t at_x = IndexOf({image, channel, row, column}, conv.x);
        y.Add(at_y, xs[at_x] * ws[at_w]);
        x.Add(at_x, ys[at_y] * ws[at_w]);
        w.Add(at_w, xs[at_x] * ys[at_y]);
      }
    }
  }

  Sums x;
  Sums w;
  Sums y;
  Sums channels;
};

struct Way {
  std::shared_ptr<Device> device;
  std::string name;
  DType dtype = kF32;
  double operand_error = 0;  // For tf32.
};

void Check(const Way& way, const ConvCase& conv) {
  SCOPED_TRACE(way.name + " " + std::string(ToString(way.dtype)) + ToString(conv.x) + " by " +
               ToString(conv.w()) + ", " + ToString(conv.layout.layout));
  const DType dtype = way.dtype;
  const DType wide = dtype == kF64 ? kF64 : kF32;
  const auto images = [&](const Shape& shape, DType type, const Values& values = {}) {
    return GuardedImages(way.device, shape, type, conv.layout, values);
  };
  const Values xs = RandomValues(conv.x.count(), dtype, -1, 1, 1);
  const Values ws = RandomValues(conv.w().count(), dtype, -1, 1, 2);
  const Values ys = RandomValues(conv.y().count(), dtype, -1, 1, 3);
  const ConvReference expected(conv, xs, ws, ys);
  const double error = 16 * Epsilon(wide) + 2 * way.operand_error;
  const GuardedImages x = images(conv.x, dtype, xs);
  const GuardedImages w = images(conv.w(), dtype, ws);
  const GuardedImages y = images(conv.y(), dtype, ys);

  const GuardedImages found_y = images(conv.y(), dtype);
  Conv2d(x.tensor, w.tensor, {}, conv.options, found_y.tensor);
  EXPECT_TRUE(AreNear(found_y.Read(), expected.y, error, dtype)) << "forward";
  const GuardedImages found_x = images(conv.x, dtype);
  const Size2d left_over(conv.room().height % conv.options.stride.height,
                         conv.room().width % conv.options.stride.width);
  ConvTranspose2d(y.tensor, w.tensor, {}, conv.options, left_over, found_x.tensor);
  EXPECT_TRUE(AreNear(found_x.Read(), expected.x, error, dtype)) << "transposed";

  const GuardedImages by_w = images(conv.w(), wide);
  const GuardedImages by_bias = images({conv.outputs}, wide);
  const Tensor bias = Zeros(way.device, {conv.outputs}, dtype);
  Conv2d(x.tensor, w.tensor.RequireGrad(by_w.tensor), bias.RequireGrad(by_bias.tensor),
         conv.options)
      .Backward(y.tensor);
  EXPECT_TRUE(AreNear(by_w.Read(), expected.w, error, wide)) << "the weights' gradient";
  EXPECT_TRUE(AreNear(by_bias.Read(), expected.channels, error, wide)) << "the bias's gradient";
}

class ConvTest : public ChosenKernelTest {
 protected:
  // The device as it is, and with each kind of kernel that it may not reach by itself.
  std::vector<Way> Ways() const {
    if (HasOnlyMatrixUnits()) return {{device, "default", kBF16}};
    std::vector<Way> ways = {{device, "default"}};
    if (IsCpu()) return {ways[0], {device, "default", kBF16}, {device, "default", kF64}};
    const bool is_gpu = device->info().type == "GPU";
    const std::string portable =
        is_gpu ? "m: 24 n: 32 k: 16 each_m: 6 each_n: 16 vector_width: 16"
               : "m: 32 n: 32 k: 8 each_m: 8 each_n: 8 vector_width: 8 stages: 2";
    ways.push_back({With("PORTABLE", "", "kind: PORTABLE " + portable), portable});
    if (device->info().gemm_providers[0] != "TENSOR_CORES") return ways;
    ways.push_back({device, "default", kBF16});
    if (HasMatrixUnits()) {
      ways.push_back(
          {Reopen("opencl { gemm: TENSOR_CORES }"), "matrix units", F16IfMatrixUnitsTakeIt()});
      return ways;
    }
    ways.push_back({Reopen("opencl { allow_tf32: true }"), "tf32", kF32, 0x1p-11});
    for (const std::string kernel :
         {"kind: WGMMA m: 64 n: 128 k: 64 stages: 4",
          "kind: MMA m: 64 n: 64 k: 64 each_m: 32 each_n: 32 stages: 3"}) {
      ways.push_back(
          {With("TENSOR_CORES", "tensor_cores: true operands: HALF", kernel), kernel, kBF16});
    }
    return ways;
  }

  std::shared_ptr<Device> With(const std::string& provider, const std::string& type,
                               const std::string& kernel) const {
    const TempFolder folder;
    const std::string table =
        TableFor(device->info(), OnlyKernel(type + " convolution: true", kernel));
    return Reopen("opencl { gemm: " + provider + " tuning_table: \"" +
                  folder.Write("table", table) + "\" }");
  }
};

LABELED_TEST_P(ConvTest, TakesAnyWindow, label::kMatrixUnits) {
  for (const Way& way : Ways()) {
    for (const ConvCase& conv : std::vector<ConvCase>{
             {{3, 16, 9, 11}, 24, 3, {.padding = 1}},
             {{2, 72, 13, 12}, 136, 3, {.stride = 2, .padding = 1}},
             {{2, 8, 14, 9}, 8, {4, 2}, {.stride = {3, 1}, .padding = {2, 0}, .dilation = {1, 3}}},
             {{1, 8, 17, 17}, 16, 3, {.stride = {4, 2}, .padding = 2, .dilation = {2, 3}}},
             {{2, 16, 7, 8}, 8, 1, {.stride = 2}},
             {{2, 8, 3, 2}, 8, 2, {.padding = 4}},
             {{1, 8, 5, 5}, 8, 5},
             {{1, 8, 1, 1}, 8, 3, {.stride = 5, .padding = 1}}}) {
      Check(way, conv);
    }
  }
}

LABELED_TEST_P(ConvTest, TakesAnyChannelsAndGroups, label::kMatrixUnits) {
  for (const Way& way : Ways()) {
    for (const ConvCase& conv :
         std::vector<ConvCase>{{{2, 3, 19, 18}, 8, 7, {.stride = 2, .padding = 3}},
                               {{5, 1, 8, 8}, 12, 5, {.padding = 2}},
                               {{2, 13, 6, 7}, 7, 3},
                               {{2, 32, 6, 6}, 16, 3, {.padding = 1, .groups = 2}},
                               {{2, 6, 7, 5}, 9, 2, {.stride = 2, .groups = 3}},
                               {{2, 4, 5, 5}, 8, 3, {.groups = 4}}}) {
      Check(way, conv);
    }
  }
}

// By its channels, the CPU copies a row of the im2col from the images in one way or another, or
// reads it where it lies.
TEST_P(ConvTest, TakesRandomWindows) {
  std::minstd_rand generator(1);
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(generator() % most); };
  constexpr std::array<int64_t, 8> kChannels = {1, 3, 16, 21, 32, 48, 100, 260};
  for (int left = IsCpu() ? 150 : 3; left > 0;) {
    const int64_t inputs = kChannels[up_to(8) - 1];
    const int64_t outputs = kChannels[up_to(8) - 1];
    const int64_t side = inputs * outputs > 2000 ? 7 : 24;
    const ConvCase conv{{up_to(3), inputs, up_to(side), up_to(side)},
                        outputs,
                        {up_to(4), up_to(4)},
                        {.stride = {up_to(3), up_to(3)},
                         .padding = {up_to(5) - 1, up_to(5) - 1},
                         .dilation = {up_to(3), up_to(2)}}};
    if (conv.room().height < 0 || conv.room().width < 0) continue;
    Check({device, "default", IsCpu() && left % 3 == 0 ? kF64 : kF32}, conv);
    --left;
  }
}

// In the weights' gradient, the CPU's taps share one copy of the pixels if those are near enough.
TEST_P(ConvTest, TakesLongLinesAndManyFilters) {
  for (const ConvCase& conv : std::vector<ConvCase>{
           {{3, 64, 15, 14}, 7, 3, {.padding = 1}},
           {{1, 64, 4, 600}, 4, 3, {.padding = 1}},
           {{2, 64, 9, 40}, 5, {3, 4}, {.stride = {2, 1}, .padding = {4, 9}, .dilation = {2, 3}}},
           {{70, 64, 2, 2}, 8, 3, {.padding = 1}},
           {{2, 64, 1, 300}, 6, {3, 5}, {.padding = {1, 0}}},
           {{1, 192, 3, 3}, 280, 3, {.padding = 1}}}) {
    Check({device, "default"}, conv);
    if (IsCpu()) Check({device, "default", kF64}, conv);
  }
}

TEST_P(ConvTest, SumsOverManyPixels) {
  for (const Way& way : Ways()) Check(way, {{9, 8, 61, 67}, 8, 3, {.padding = 1}});
  // So many that a depthwise gradient's parts are longer than the shortest.
  const int64_t images = device->info().type == "GPU" ? 48 : 3;
  Check({device, "default"}, {{images, 24, 61, 67}, 24, 3, {.padding = 1, .groups = 24}});
}

TEST_P(ConvTest, PointwiseIsAMatmul) {
  Check({device, "default"}, {{3, 24, 5, 7}, 40, 1});
  Check({device, "default"}, {{3, 24, 5, 7}, 40, 1, {.groups = 2}});
  Check({device, "default", kBF16}, {{3, 64, 9, 9}, 128, 1});
  if (IsCpu()) return;
  // Which has no implicit im2col, and so leaves the other windows to our kernels.
  const Way clblast{Reopen("opencl { gemm: CLBLAST }"), "CLBlast"};
  for (const int64_t size : {1, 3}) Check(clblast, {{3, 24, 5, 7}, 40, size});
}

// The images are one, repeated, and the weights follow it in its block.
TEST_P(ConvTest, OperandsMayShareABlockAndBroadcast) {
  const ConvCase conv{{3, 16, 3, 3}, 16, 3, {.padding = 1}};
  for (const Way& way : Ways()) {
    const Values both = RandomValues(int64_t{17} * 16 * 9, way.dtype, -1, 1, 1);
    const GuardedImages block(way.device, {17, 16, 3, 3}, way.dtype, {}, both);
    Values xs;
    for (int i = 0; i < 3; ++i) xs.insert(xs.end(), both.begin(), both.begin() + 144);
    const ConvReference expected(conv, xs, {both.begin() + 144, both.end()}, xs);
    const GuardedImages y(way.device, conv.y(), way.dtype, {});
    Conv2d(Expand(Slice(block.tensor, 0, 0, 1), conv.x), Slice(block.tensor, 0, 1, 17), {},
           conv.options, y.tensor);
    EXPECT_TRUE(
        AreNear(y.Read(), expected.y, 16 * Epsilon(kF32) + 2 * way.operand_error, way.dtype))
        << way.name;
  }
}

LABELED_TEST_P(ConvTest, IsDepthwise, label::kOtherDrivers) {
  for (const DType dtype : {kF32, kBF16}) {
    Check({device, "default", dtype}, {{3, 24, 19, 17}, 24, 3, {.padding = 1, .groups = 24}});
  }
  Check({device, "default"}, {{2, 7, 12, 13},
                              7,
                              {5, 2},
                              {.stride = 2, .padding = {2, 1}, .dilation = {1, 2}, .groups = 7}});
  Check({device, "default"}, {{2, 8, 9, 9}, 8, 7, {.stride = 3, .groups = 8}, {kShifted, false}});
  for (const int64_t padding : {0, 1, 2}) {
    Check({device, "default"},
          {{1, 4, 7, 11}, 4, 3, {.stride = 2, .padding = padding, .groups = 4}});
  }
  Check({device, "default"}, {{2, 8, 9, 23}, 8, 3, {.padding = 4, .dilation = 5, .groups = 8}});
  // Runs of pixels and of taps that do not come out even, with the longest span that shares loads.
  Check({device, "default"}, {{2, 8, 5, 13}, 8, {2, 8}, {.padding = {0, 3}, .groups = 8}});
  Check({device, "default"}, {{2, 4, 3, 21}, 4, {1, 11}, {.padding = {0, 5}, .groups = 4}});
}

TEST_P(ConvTest, TakesAnyLayoutAndType) {
  for (const ImageLayout layout :
       {ImageLayout{kAligned, false}, {kShifted}, {kPitched}, {kStrided, false}}) {
    Check({device, "default"}, {{2, 8, 6, 5}, 12, 3, {.stride = {2, 1}, .padding = 1}, layout});
  }
  for (const DType dtype : {kF64, kF16, kBF16}) {
    if (Has(dtype)) Check({device, "default", dtype}, {{2, 8, 6, 5}, 16, 3, {.padding = 1}});
  }
}

LABELED_TEST_P(ConvTest, EmptyBatchesAndChannelsGiveZeros, label::kOtherDrivers) {
  for (const ConvCase& conv :
       std::vector<ConvCase>{{{0, 4, 5, 5}, 4, 3}, {{2, 0, 5, 5}, 4, 3}, {{2, 4, 5, 5}, 0, 3}}) {
    Check({device, "default"}, conv);
  }
}

LABELED_TEST_P(ConvTest, NanStaysWithinItsWindows, label::kOtherDrivers) {
  Values x(size_t{4} * 5 * 5, 1);
  x[0] = NAN;
  const GuardedImages images(device, {1, 4, 5, 5}, kF32, {}, x);
  for (const int64_t groups : {1, 4}) {
    const Tensor y = Conv2d(images.tensor, Fill(Tensor(device, {4, 4 / groups, 3, 3}), 1), {},
                            {.padding = 1, .groups = groups});
    EXPECT_EQ(Sum(IsNan(y)).Item<int64_t>(), 4 * 4 / groups);
  }
}

// Whether it also reaches the taps that lie in the padding there depends on the kernel.
TEST_P(ConvTest, NanInAGradientReachesOnlyItsOwnFilter) {
  for (const int64_t groups : {1, 16}) {
    const Tensor filters = Fill(Tensor(device, {16, 16 / groups, 3, 3}), 1).RequireGrad();
    Values dy(size_t{16} * 5 * 5, 1);
    dy[0] = NAN;
    Conv2d(Fill(Tensor(device, {1, 16, 5, 5}), 1), filters, {}, {.padding = 1, .groups = groups})
        .Backward(Tensor::FromVector(device, dy, {1, 16, 5, 5}, kF32));
    const Tensor nans = IsNan(filters.grad());
    EXPECT_EQ(Sum(Slice(nans, 0, 1, 16)).Item<int64_t>(), 0);
    EXPECT_EQ(Sum(Slice(Slice(nans, 2, 1, 3), 3, 1, 3)).Item<int64_t>(), 4 * 16 / groups);
  }
}

// With an epilogue, the CPU cuts the weights' gradient into blocks, which here begin within a tap.
TEST_P(ConvTest, AGradientThatIsAddedToAnotherChangesNoBit) {
  const Tensor x = ChannelsLast(FillNormal(Tensor(device, {2, 192, 12, 13})));
  const Tensor dy = ChannelsLast(FillNormal(Tensor(device, {2, 8, 12, 13})));
  const Tensor w = ChannelsLast(FillNormal(Tensor(device, {8, 192, 3, 3}))).RequireGrad();
  const auto backward = [&] { Conv2d(x, w, {}, {.padding = 1}).Backward(dy); };
  backward();
  const std::vector<float> twice = (w.grad() * 2).ToVector<float>();
  Sequence(device).Record(backward).Run();
  EXPECT_EQ(w.grad().ToVector<float>(), twice);
}

// The gradient of x has an epilogue in each of its four phases, one of which has no taps.
TEST_P(ConvTest, EpiloguesChangeNoBit) {
  for (const Way& way : Ways()) {
    for (const int64_t groups : {1, 16}) {
      const auto random = [&](const Shape& shape) {
        const Tensor values = FillNormal(Tensor(way.device, shape, way.dtype));
        return (shape.rank() == 4 ? ChannelsLast(values) : values).RequireGrad();
      };
      const std::array leaves = {random({3, 16, 9, 8}), random({16, 16 / groups, 3, 1}),
                                 random({16})};
      const Tensor other = random({3, 16, 5, 4}).Detach();
      std::vector<Tensor> results;
      const auto step = [&] {
        for (const Tensor& leaf : leaves) leaf.ClearGrad();
        const Tensor y = Relu(Conv2d(Relu(leaves[0]), leaves[1], leaves[2],
                                     {.stride = 2, .padding = {1, 0}, .groups = groups}) +
                              other);
        y.Backward(other);
        results.insert(results.end(), {y, leaves[0].grad(), leaves[1].grad(), leaves[2].grad()});
      };
      step();
      Sequence sequence(way.device);
      sequence.Record(step).Run();
      EXPECT_NE(sequence.Describe().find("Conv2d+Add+Relu: conv"), std::string::npos)
          << sequence.Describe();
      for (size_t i = 0; i < 4; ++i) {
        EXPECT_EQ(results[i].ToVector<double>(), results[i + 4].ToVector<double>())
            << way.name << i;
      }
    }
  }
}

CLEAT_ON_EVERY_DEVICE(ConvTest);

}  // namespace
}  // namespace cleat::test
