// How a device with no tuning table comes by its ratings.
#include <atomic>
#include <filesystem>
#include <fstream>
#include <future>

#include "opencl/gemm/family.h"
#include "opencl/gemm/ranking.h"
#include "opencl/tuning/shortlist.h"
#include "opencl/tuning/standing.h"
#include "support/devices.h"
#include "support/temp_folder.h"

namespace cleat::test {
namespace {

namespace fs = std::filesystem;
namespace opencl = internal::opencl;

class FirstUseTest : public testing::Test {
 protected:
  FirstUseTest() {
    SetLogHandler([this](LogLevel /*level*/, std::string_view text) {
      timings_ += static_cast<int>(text.starts_with("timing kernels"));
    });
  }
  ~FirstUseTest() override { SetLogHandler({}); }

  void SetUp() override {
    if (opencl::PhysicalDevices().empty()) GTEST_SKIP() << "needs an OpenCL device";
  }

  static std::shared_ptr<Device> Open(const fs::path& ratings, const std::string& fields = "") {
    return OpenDevice("opencl { built_in_tuning: false tuning_table: '' ratings: '" +
                      ratings.string() + "' " + fields + " }");
  }

  // Under a recording, in which the timing must take no part.
  static std::vector<float> Product(const std::shared_ptr<Device>& device) {
    const Tensor x = FillNormal(Tensor(device, {40, 300}));
    Tensor y;
    Sequence(device).Record([&] { y = MatMul(x, Transpose(x)); }).Run();
    return y.ToVector<float>();
  }

  const TempFolder folder_;
  const fs::path file_ = fs::path(folder_.Write("other", "")).parent_path() / "new" / "ratings";
  std::atomic<int> timings_ = 0;
};

TEST_F(FirstUseTest, DevicesThatStartTogetherTimeOnceAndLaterOnesAgree) {
  Open(file_)->info();
  EXPECT_FALSE(fs::exists(file_));
  auto other = std::async(std::launch::async, [&] { return Product(Open(file_)); });
  const std::vector<float> first = Product(Open(file_));
  EXPECT_EQ(other.get(), first);
  EXPECT_EQ(Product(Open(file_)), first);
  EXPECT_EQ(timings_, 1);
  const opencl::Tuning kept = ReadTuning(file_, opencl::PhysicalDevices()[0]);
  EXPECT_FALSE(kept.at({DType::kF32}).ratings.empty());
  EXPECT_EQ(Open(file_)->info().notes.back(),
            "matmul kernels are chosen by the ratings in " + file_.string());
}

TEST_F(FirstUseTest, NothingIsTimedThatWouldNotBeKeptOrUsed) {
  const std::vector<float> by_default = Product(Open(""));
  EXPECT_EQ(Product(Open(fs::path(folder_.Write("file", "")) / "ratings")), by_default);
  Product(Open(file_, "gemm: PORTABLE"));
  EXPECT_EQ(timings_, 0);
  EXPECT_FALSE(fs::exists(file_));
}

TEST_F(FirstUseTest, AFileThatCannotBeReadIsMovedAside) {
  const fs::path damaged = folder_.Write("damaged", "my notes");
  Product(Open(damaged));
  EXPECT_EQ(timings_, 1);
  std::string words;
  std::getline(std::ifstream(damaged.string() + ".old"), words);
  EXPECT_EQ(words, "my notes");
}

TEST_F(FirstUseTest, AKernelThatWasWrongIsNotTheDefaultWhereNoneCouldBeRated) {
  const opencl::PhysicalDevice& device = opencl::PhysicalDevices()[0];
  const opencl::GemmProblem problem{{DType::kF32}, 1, 512, 512, 512};
  const auto first_choice = [&] {
    const std::shared_ptr<Device> opened = Open(file_);
    opencl::StandingTuning standing(opened->spec(), device);
    return RankMethods(problem, {}, standing.For(problem.type), device).at(0).kernel;
  };
  opencl::Tuning stored = {{problem.type, {}}};
  SaveTuning(file_, device, stored);
  const opencl::GemmKernel by_default = first_choice();
  stored[problem.type].wrong = {by_default};
  SaveTuning(file_, device, stored);
  EXPECT_NE(first_choice(), by_default);
  EXPECT_EQ(timings_, 0);
}

TEST(ShortlistTest, SuitsTheVendorAndPutsUntimedMatrixUnitsLast) {
  using enum opencl::GemmProvider;
  for (const auto vendor : {opencl::Vendor::kAmd, opencl::Vendor::kIntel}) {
    const bool is_amd = vendor == opencl::Vendor::kAmd;
    opencl::PhysicalDevice device;
    device.name = is_amd ? "gfx1100" : "Arc";
    device.type = "GPU";
    device.vendor = vendor;
    device.has_dpas = !is_amd;
    device.subgroup_sizes = {is_amd ? 32 : 8};
    device.compute_units = 40;
    device.largest_group = 256;
    device.local_memory_bytes = 64 << 10;
    EXPECT_FALSE(Shortlist({DType::kF64}, device).ratings.empty());
    const opencl::Tuning standing = {{{DType::kF32}, Shortlist({DType::kF32}, device)}};
    const auto methods =
        RankMethods({{DType::kBF16, true}, 1, 4096, 4096, 4096}, {}, standing, device);
    const opencl::GemmKernel& first = methods.front().kernel;
    EXPECT_EQ(first.provider(), kPortable);
    EXPECT_EQ(first.each_m * first.each_n, is_amd ? 64 : 32);
    EXPECT_EQ(methods.back().kernel.family->traits.name, is_amd ? "WMMA" : "DPAS");
  }
}

}  // namespace
}  // namespace cleat::test
