#include <clblast.h>

#include <clocale>
#include <latch>
#include <thread>

#include "base/message_reader.h"
#include "base/text.h"
#include "cleat/job.pb.h"
#include "device/deferral/compiler_use.h"
#include "device/engine.h"
#include "opencl/programs/hopper.h"
#include "support/process.h"
#include "support/temp_folder.h"
#include "support/tuning_table.h"
#include "support/work.h"

namespace cleat::test {
namespace {

namespace opencl = internal::opencl;

void ExpectARightProduct(const std::shared_ptr<Device>& device) {
  std::vector<float> values(size_t{33} * 33);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i * i % 7);
  const auto square = [&](const std::shared_ptr<Device>& on) {
    const Tensor x = Tensor::FromVector(on, values, {33, 33});
    return MatMul(x, Slice(x, 1, 1, 33)).ToVector<float>();
  };
  EXPECT_EQ(square(device), square(OpenDevice("cpu")));
}

// As CLBlast has built in for some of Intel's GPUs, and for products of every size.
void GiveClblastItsSecondKernel(size_t tile_n) {
  // cleat would otherwise get the right numbers from a tile of its own.
  SetLogHandler(
      [](LogLevel level, std::string_view text) { EXPECT_NE(level, LogLevel::kWarning) << text; });
  cl_device_id id = opencl::PhysicalDevices().at(0).id;
  constexpr auto kSingle = clblast::Precision::kSingle;
  clblast::OverrideParameters(id, "GemmRoutine", kSingle, {{"XGEMM_MIN_INDIRECT_SIZE", 0}});
  clblast::OverrideParameters(id, "Xgemm", kSingle,
                              {{"GEMMK", 1},
                               {"KREG", 4},
                               {"KWG", 1},
                               {"KWI", 1},
                               {"MDIMA", 4},
                               {"MDIMC", 4},
                               {"MWG", 32},
                               {"NDIMB", 4},
                               {"NDIMC", 4},
                               {"NWG", tile_n},
                               {"SA", 0},
                               {"SB", 0},
                               {"STRM", 0},
                               {"STRN", 0},
                               {"VWM", 1},
                               {"VWN", 1}});
}

// Without a table, cleat might choose a tile of its own for CLBlast.
std::shared_ptr<Device> OpenWithPlainClblast() {
  const TempFolder folder;
  const std::string table = TableFor(OpenDevice("opencl")->info(), OnlyKernel("", ""));
  return OpenDevice("opencl { gemm: CLBLAST tuning_table: \"" + folder.Write("table", table) +
                    "\" }");
}

// Of the second half of a block.
void ExpectARightBatch(int64_t side) {
  std::vector<float> values(4 * side * side);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i * i % 7);
  const auto square = [&](const std::shared_ptr<Device>& on) {
    const Tensor x = Slice(Tensor::FromVector(on, values, {4, side, side}), 0, 2, 4);
    return MatMul(x, x).ToVector<float>();
  };
  EXPECT_TRUE(square(OpenWithPlainClblast()) == square(OpenDevice("cpu"))) << side;
}

TEST(Clblast, BatchesAreRightWithItsSecondKernel) {
  ExpectInAFreshProcess([] {
    GiveClblastItsSecondKernel(32);
    for (const int64_t side : {33, 64}) ExpectARightBatch(side);
  });
}

TEST(Clblast, ATuningThatTheProgramSetsLaterDoesNotReachOurCalls) {
  ExpectInAFreshProcess([] {
    ExpectARightBatch(33);
    GiveClblastItsSecondKernel(16);
    ExpectARightBatch(33);
  });
}

TEST(Clblast, ItsPathWithScratchUsesThePoolAndAWrongTuningIsReplaced) {
  ExpectInAFreshProcess([] {
    GiveClblastItsSecondKernel(16);
    const auto device = OpenWithPlainClblast();
    ExpectARightProduct(device);
    EXPECT_GT(device->memory_stats().peak, 4 * sizeof(float) * 33 * 33);
  });
}

TEST(OpenclDevice, AFailedCommandIsThrownByTheNextWaitWithTheOpsNames) {
  OpenclDevice device;
  Block* block = BlockOf(device, "ok");
  cl_event doomed = nullptr;
  device.Exec("my upload",
              [&](Context* context) {
                cl_context owner = nullptr;
                clGetCommandQueueInfo(context->queue(), CL_QUEUE_CONTEXT, sizeof(cl_context),
                                      &owner, nullptr);
                doomed = clCreateUserEvent(owner, nullptr);
                clEnqueueWriteBuffer(context->queue(), context->buffer(block), CL_FALSE, 0, 2, "no",
                                     1, &doomed, nullptr);
              },
              {}, {block});
  internal::Engine::Of(device).CurrentLane().Mark();
  clSetUserEventStatus(doomed, -5);
  EXPECT_ERROR(DeviceFailure, device.Sync(), "failed", "my upload");
  EXPECT_EQ(BytesOf(device, BlockOf(device, "again")), "again");
  clReleaseEvent(doomed);
}

TEST(OpenclDevice, ThreadsThatComeFirstTogetherSeeTheSameDevicesAndRightResults) {
  ExpectInAFreshProcess([] {
    std::latch together(8);
    std::vector<std::jthread> threads(8);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        together.arrive_and_wait();
        EXPECT_GT(ListDevices().size(), 1U);
        ExpectARightProduct(OpenDevice("opencl { gemm: CLBLAST }"));
      });
    }
  });
}

TEST(Clblast, MemoryStaysFlatOverAHundredDevices) {
  const auto use_devices = [](int count) {
    for (int i = 0; i < count; ++i) ExpectARightProduct(OpenDevice("opencl { gemm: CLBLAST }"));
    return ResidentBytes();
  };
  const int64_t before = use_devices(3);
  EXPECT_LT(use_devices(100) - before, 30 << 20);
}

// With this tuning, CLBlast's GEMV goes out of bounds at the first size and fails at the second.
TEST(Clblast, ItsGemvIsNotUsed) {
  ExpectInAFreshProcess([] {
    clblast::OverrideParameters(opencl::PhysicalDevices().at(0).id, "XgemvFast",
                                clblast::Precision::kSingle,
                                {{"VW2", 1}, {"WGS2", 32}, {"WPT2", 2}});
    const auto device = OpenDevice("opencl { gemm: CLBLAST }");
    for (const int64_t columns : {32, 96}) {
      const Tensor out = Zeros(device, {2 * columns});
      const Tensor matrix = Fill(Tensor(device, {64, columns}), 1);
      MatMul(Transpose(matrix), Fill(Tensor(device, {64}), 1), Slice(out, 0, 0, columns));
      std::vector<float> expected(columns, 64);
      expected.resize(2 * columns);
      EXPECT_EQ(out.ToVector<float>(), expected);
    }
  });
}

TEST(OpenclDevice, NumbersKeepTheirPointUnderACommaLocale) {
  ExpectInAFreshProcess([] {
    const TempFolder folder;
    const std::string make = "localedef -i de_DE -f UTF-8 '" + (folder.path / "de").string() + "'";
    ASSERT_EQ(std::system(make.c_str()), 0) << "the package `locales` is missing";
    setenv("LOCPATH", folder.path.c_str(), /*overwrite=*/1);
    ASSERT_NE(std::setlocale(LC_ALL, "de"), nullptr);
    std::locale::global(std::locale(std::locale::classic(), new std::numpunct_byname<char>("de")));
    ASSERT_EQ(std::to_string(0.5), "0,500000");

    const auto device = OpenDevice(R"(opencl { program_cache: "" } memory_limit: "1.5 MB")");
    EXPECT_EQ(device->memory_stats().limit, 1'500'000U);
    const Tensor x = Tensor::FromVector<float>(device, {-4, 3}, {2});
    Tensor y;
    Sequence(device).Record([&] { y = LeakyRelu(x, 0.25) * 0.5; }).Run();
    EXPECT_EQ(y.ToVector<float>(), (std::vector<float>{-0.5, 1.5}));
    Job job;
    internal::ReadMessage("optimizer { learning_rate: 0.5 }", "job", job);
    EXPECT_EQ(job.optimizer().learning_rate(), 0.5);
    SaveNpy(folder.path / "array", Zeros(device, {1000}));
    EXPECT_EQ(LoadNpy(device, folder.path / "array").count(), 1000);
  });
}

TEST(OpenclDevice, ABlockPastTheDriversLargestIsRefusedWithBothSizes) {
  OpenclDevice device;
  const uint64_t largest = opencl::PhysicalDevices().at(0).largest_block;
  EXPECT_ERROR(OutOfMemory, device.NewBlock(2 * largest),
               ToString(internal::ByteCount{2 * largest}), ToString(internal::ByteCount{largest}));
}

TEST(OpenclDevice, ComputesOnlyInItsOwnMemory) {
  const Tensor pinned(OpenDevice("opencl"), {2}, DType::kF32, Place::kPinned);
  EXPECT_ERROR(InvalidArgument, Relu(pinned), "Relu", "pinned memory", "copy it");
}

TEST(OpenclPrecision, ADeviceWithoutF64SaysSoAndStillMovesIt) {
  ExpectInAFreshProcess([] {
    const_cast<opencl::PhysicalDevice&>(opencl::PhysicalDevices().at(0)).has_f64 = false;
    const auto device = OpenDevice("opencl");
    EXPECT_EQ(device->info().precisions.at(0), "f32");
    const Tensor wide = Tensor::FromVector<double>(device, {0.1, 0.2, 0.3, 0.4}, {2, 2});
    Tensor moved;
    Sequence(device).Record([&] { moved = Concatenate({Reshape(Transpose(wide), {4})}); }).Run();
    EXPECT_EQ(moved.ToVector<double>(), (std::vector<double>{0.1, 0.3, 0.2, 0.4}));
    EXPECT_ERROR(Unsupported, Exp(wide), "Exp", "no f64");
    const Tensor x = Zeros(device, {3, 3});
    const ArithmeticScope scope(DType::kF64);
    EXPECT_ERROR(Unsupported, Sin(x), "Sin", "no f64");
    EXPECT_ERROR(Unsupported, Softmax(x), "no f64");
    EXPECT_ERROR(Unsupported, MatMul(x, x), "MatMul", "no f64");
  });
}

TEST(OpenclDevice, APostponedCompileCountsAgainstNoKernel) {
  ExpectInAFreshProcess([] {
    SetLogHandler([](LogLevel level, std::string_view text) {
      EXPECT_NE(level, LogLevel::kWarning) << text;
    });
    const auto device = OpenDevice("opencl { gemm: PORTABLE program_cache: '' } deferral: OFF");
    internal::compiles_allowed = 0;
    EXPECT_THROW(ExpectARightProduct(device), internal::CompilePostponed);
    internal::compiles_allowed.reset();
    ExpectARightProduct(device);
  });
}

TEST(TensorCores, PtxIsRetargetedOrRefused) {
  EXPECT_EQ(
      opencl::RetargetToSm90a(".target sm_90, x\nexit; //until sm90a\n//sm90a a;\n//sm90a b;"),
      ".target sm_90a, x\n\na;\nb;");
  EXPECT_ERROR(DeviceFailure, opencl::RetargetToSm90a(".target sm_80\n//sm90a a;"),
               "not the sm_90 PTX");
}

// A device that claims to be Hopper and is not fails the check as a changed driver would.
TEST(TensorCores, AKernelThatFailsItsCheckGivesWayVisibly) {
  if (opencl::PhysicalDevices().at(0).nvidia_capability == 90) {
    GTEST_SKIP() << "needs a device without Hopper's tensor cores";
  }
  ExpectInAFreshProcess([] {
    const_cast<opencl::PhysicalDevice&>(opencl::PhysicalDevices()[0]).nvidia_capability = 90;
    std::string warnings;
    SetLogHandler([&](LogLevel level, std::string_view text) {
      warnings += level == LogLevel::kWarning ? text : "";
    });
    const auto device = OpenDevice("opencl { allow_tf32: true }");
    ExpectARightProduct(device);
    EXPECT_TRUE(MessageHas(warnings, {"mma.sync", "wgmma", "failed its check"}));
    EXPECT_EQ(device->info().gemm_providers, (std::vector<std::string>{"PORTABLE", "CLBLAST"}));
    EXPECT_TRUE(MessageHas(device->info().notes.at(0), {"failed its check"}));
    EXPECT_ERROR(Unsupported, OpenDevice("opencl { gemm: TENSOR_CORES }"), "failed its check");
    SetLogHandler({});
  });
}

}  // namespace
}  // namespace cleat::test
