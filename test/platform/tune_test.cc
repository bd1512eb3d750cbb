#include "cleat/tune.h"

#include <filesystem>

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
