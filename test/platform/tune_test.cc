#include "cleat/tune.h"

#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "support/devices.h"
#include "support/temp_folder.h"

namespace cleat::test {
namespace {

class TuneTest : public testing::Test {
 protected:
  const TempFolder folder;
  const std::string table = (folder.path / "table").string();
  const std::string spec = "opencl { tuning_table: '" + table + "' }";
  const std::shared_ptr<Device> device = OpenDevice(spec);
};

TEST_F(TuneTest, ItTimesWhatWasRecordedAndSavesItWhenStopped) {
  const auto cpu = OpenDevice("cpu");
  const Tensor x = Zeros(cpu, {24, 40});
  MatMulShapes shapes;
  Sequence(cpu).Record([&] {
    for (int i = 0; i < 2; ++i) MatMul(x, Transpose(x));
    shapes = MatMulShapes::Recorded();
  });
  bool has_seen_the_end = false;
  const TuneResult result = Tune(device, shapes, {.progress = [&](const TuneResult& so_far) {
                                   has_seen_the_end = so_far.is_final;
                                   return so_far.matmuls.empty();
                                 }});
  EXPECT_TRUE(has_seen_the_end);
  ASSERT_EQ(result.matmuls.size(), 1);
  EXPECT_EQ(result.matmuls[0].name, "24x24x40 NT");
  EXPECT_GT(result.matmuls[0].after_us, 0);
  EXPECT_LE(result.matmuls[0].after_us, result.matmuls[0].before_us);
  EXPECT_FALSE(result.has_ratings);
  EXPECT_EQ(result.table, table);
  EXPECT_EQ(OpenDevice(spec)->info().notes.back(), "tuned by " + table);
}

TEST_F(TuneTest, ItTimesConvolutionsAndAttentionInEveryDirection) {
  const auto cpu = OpenDevice("cpu");
  const auto leaf = [&](const Shape& shape) { return Zeros(cpu, shape).RequireGrad(); };
  const auto tuned = [&](size_t count, const std::function<Tensor()>& forward) {
    MatMulShapes shapes;
    Sequence(cpu).Record([&] {
      Sum(Tanh(forward())).Backward();
      shapes = MatMulShapes::Recorded();
    });
    const TuneResult result =
        Tune(device, shapes, {.progress = [&](const TuneResult& so_far) {
               return so_far.matmuls.size() < count || so_far.kernels_tried < 3;
             }});
    EXPECT_EQ(result.rejections, std::vector<std::string>());
    std::set<std::string> names;
    for (const TunedMatMul& each : result.matmuls) names.insert(each.name);
    return names;
  };
  const Tensor x = leaf({2, 8, 9, 9});
  const Tensor w = leaf({12, 8, 3, 3});
  EXPECT_EQ(tuned(3, [&] { return Conv2d(x, w, {}, {.padding = 1}); }),
            (std::set<std::string>{"conv 162x12x72 NT", "conv 162x8x108 NT", "conv 12x72x162 TN"}));
  const Tensor q = leaf({1, 2, 40, 24});
  EXPECT_EQ(tuned(2, [&] { return Attention(q, q, q); }),
            (std::set<std::string>{"attention 40x40x24", "attention 40x40x24 backward"}));
  std::ostringstream saved;
  saved << std::ifstream(table).rdbuf();
  EXPECT_TRUE(MessageHas(saved.str(), {"convolution: true", "m: 162 n: 8", "backward: true"}));
  EXPECT_EQ(OpenDevice(spec)->info().notes.back(), "tuned by " + table);
}

TEST_F(TuneTest, WhatDoesNotFitLeavesTheRestToBeTuned) {
  const auto cpu = OpenDevice("cpu");
  const Tensor q = Zeros(cpu, {1, 64, 512, 64});
  const Tensor filters = Zeros(cpu, {64, 64, 3, 3});
  const Tensor row = Zeros(cpu, {1, 1 << 20});
  const Tensor x = Zeros(cpu, {128, 128});
  MatMulShapes shapes;
  Sequence(cpu).Record([&] {
    Attention(q, q, q);
    Conv2d(q, filters, {});
    MatMul(row, Transpose(row));
    MatMul(x, Transpose(x));
    shapes = MatMulShapes::Recorded();
  });
  const TuneResult result =
      Tune(OpenDevice(spec + " memory_limit: '4 MiB'"), shapes,
           {.progress = [](const TuneResult& so_far) { return so_far.matmuls.empty(); }});
  EXPECT_EQ(result.matmuls.size(), 1);
  EXPECT_TRUE(MessageHas(result.rejections.at(0), {"Conv2d", "memory"}));
  EXPECT_TRUE(MessageHas(result.rejections.at(1), {"attention 512x512x64", "memory"}));
  EXPECT_TRUE(MessageHas(result.rejections.at(2), {"1x1x1048576", "memory"}));
}

TEST_F(TuneTest, ConvolutionsAreTunedThoughTheSpecInsistsOnClblast) {
  const auto cpu = OpenDevice("cpu");
  const Tensor x = Zeros(cpu, {2, 8, 9, 9});
  const Tensor w = Zeros(cpu, {12, 8, 3, 3});
  MatMulShapes shapes;
  Sequence(cpu).Record([&] {
    Conv2d(x, w, {}, {.padding = 1});
    shapes = MatMulShapes::Recorded();
  });
  const TuneResult result =
      Tune(OpenDevice("opencl { gemm: CLBLAST tuning_table: '" + table + "' }"), shapes,
           {.progress = [](const TuneResult& so_far) { return so_far.matmuls.empty(); }});
  EXPECT_EQ(result.matmuls.at(0).name, "conv 162x12x72 NT");
}

TEST_F(TuneTest, WithNoTimeItOnlySaves) {
  const TuneResult result = Tune(device, DType::kF16, {.seconds = 0});
  EXPECT_EQ(result.kernels_tried, 0);
  EXPECT_TRUE(result.is_final && std::filesystem::exists(table));
}

TEST_F(TuneTest, WrongArgumentsAreRefused) {
  EXPECT_ERROR(InvalidArgument, Tune(nullptr, DType::kF32), "null");
  EXPECT_ERROR(InvalidArgument, Tune(OpenDevice("cpu"), DType::kF32), "nothing to tune");
  EXPECT_ERROR(InvalidArgument, Tune(device, DType::kI32), "floating-point", "i32");
  EXPECT_ERROR(InvalidArgument, Tune(device, DType::kF32, {.seconds = -1}), "seconds", "-1");
  EXPECT_ERROR(InvalidArgument, Tune(device, MatMulShapes()), "no matmul");
  EXPECT_ERROR(InvalidArgument, MatMulShapes::Recorded(), "Sequence::Record");
  EXPECT_FALSE(std::filesystem::exists(table));
}

}  // namespace
}  // namespace cleat::test
