#include <omp.h>

#include <filesystem>
#include <future>
#include <thread>

#include "support/devices.h"

namespace cleat::test {
namespace {

std::vector<float> Compute(const char* spec) {
  const auto device = OpenDevice(spec);
  const Tensor x = FillNormal(Tensor(device, {700, 300}));
  const Tensor product = MatMul(Transpose(x), x);
  MatMul(Cast(x, DType::kF64), Transpose(Cast(x, DType::kF64)));
  const Tensor sums = Sum(Exp(x), 0) + Sum(x);
  // oneDNN cuts its sums by the number of threads.
  return (device->info().gemm_providers[0] == "HIGHWAY" ? product + sums : sums).ToVector<float>();
}

TEST(CppCpu, MathGivesTheSameBitsOnAnyNumberOfThreads) {
  EXPECT_EQ(Compute("cpu { threads: 1 }"), Compute("cpu { threads: 5 }"));
}

TEST(CppCpu, OneThreadStartsNoOtherAndLeavesTheCallersSetting) {
  const auto threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  // A new thread has no OpenMP team yet.
  std::jthread([&] {
    omp_set_num_threads(7);
    const auto before = threads();
    Compute("cpu { threads: 1 }");
    Compute("cpu { threads: 1 gemm: ONEDNN }");
    EXPECT_LE(threads(), before);
    EXPECT_EQ(omp_get_max_threads(), 7);
  });
}

TEST(CppCpu, AStreamsWorkerCallsExecAndItsFailureReachesTheNextWait) {
  const auto device = OpenDevice("cpu");
  Stream stream(device);
  const StreamScope scope(stream);
  std::thread::id caller;
  device->Exec([&](Context*) { caller = std::this_thread::get_id(); }, {}, {});
  device->Exec("mine", [](Context*) { throw std::logic_error("it broke"); }, {}, {});
  EXPECT_ERROR(DeviceFailure, stream.Sync(), "mine", "it broke");
  EXPECT_NE(caller, std::this_thread::get_id());
  EXPECT_EQ(Fill(Tensor(device, {}), 4).Item<float>(), 4);
}

TEST(CppCpu, ABlockOutlivesItsDeviceWhileAnotherDevicesWorkNeedsIt) {
  const auto device = OpenDevice("cpu");
  Stream stream(device);
  std::promise<void> owner_gone;
  char seen = 0;
  {
    CppCPU owner;
    Block* block = owner.NewBlock(1);
    owner.CopyDataFromHostPtr(block, "z", 1);
    const StreamScope scope(stream);
    device->Exec(
        [&, block](Context*) {
          owner_gone.get_future().wait();
          seen = *static_cast<const char*>(block->data());
        },
        {block}, {});
  }
  owner_gone.set_value();
  stream.Sync();
  EXPECT_EQ(seen, 'z');
}

}  // namespace
}  // namespace cleat::test
