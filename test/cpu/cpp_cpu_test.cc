#include <cblas.h>
#include <dnnl.h>
#include <omp.h>

#include <algorithm>
#include <filesystem>
#include <future>
#include <thread>

#include "memory/block_impl.h"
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
  // A new thread has no team yet.
  std::jthread([&] {
    omp_set_num_threads(7);
    const auto before = threads();
    Compute("cpu { threads: 1 }");
    Compute("cpu { threads: 1 gemm: ONEDNN }");
    EXPECT_LE(threads(), before);
    EXPECT_EQ(omp_get_max_threads(), 7);
  });
}

TEST(CppCpu, OpenBlasLeavesItsOwnThreadsIdle) {
  Compute("cpu { threads: 2 gemm: ONEDNN }");
  EXPECT_TRUE(openblas_get_parallel() != OPENBLAS_THREAD || openblas_get_num_threads() == 1);
}

// Only the pages of its few elements are ever touched.
TEST(CppCpu, AMatmulMaySpanMoreElementsThanAnIntCounts) {
  const auto device = OpenDevice("cpu");
  const auto spread = [&](const Tensor& x) {
    constexpr int64_t kPitch = int64_t{1} << 30;
    const Tensor room(device, {2 * kPitch + 3}, DType::kBF16);
    return Copy(Tensor::OverBlock(device, room.block(), {3, 3}, DType::kBF16, 0, {kPitch, 1}), x);
  };
  const Tensor near = Reshape(Arange(device, -4, 5, 1, DType::kBF16), {3, 3});
  const auto products = [&](const Tensor& x) {
    Tensor fused;
    Sequence(device).Record([&] { fused = Relu(MatMul(near, x) + 1); }).Run();
    std::vector<Tensor> all = {MatMul(x, near), MatMul(Transpose(x), near),
                               MatMul(near, Transpose(x)), fused};
    all.push_back(Gemm(2, near, near, 3, x));
    return Concatenate(all).ToVector<float>();
  };
  EXPECT_EQ(products(spread(near)), products(near + 0));
}

// Few rows by the same weights again and again, which are then kept packed.
class PackedWeightsTest : public testing::Test {
 protected:
  void ExpectEveryProductToBe(float weight) {
    for (int i = 0; i < 3; ++i) {
      EXPECT_EQ(MatMul(x, Transpose(w)).ToVector<float>(), std::vector(3 * 70, 600 * weight));
    }
  }

  const std::shared_ptr<Device> device = OpenDevice("cpu");
  const Tensor x = Fill(Tensor(device, {3, 600}), 1);
  Tensor w = Fill(Tensor(device, {70, 600}), 1);
};

TEST_F(PackedWeightsTest, GiveTheBitsOfTheFirstMatmul) {
  for (const DType dtype : {DType::kF32, DType::kF64}) {
    const Tensor rows = FillNormal(Tensor(device, {13, 601}, dtype));
    const Tensor weights = FillNormal(Tensor(device, {601, 601}, dtype));
    for (const Tensor& b : {weights, Transpose(weights), Slice(weights, 1, 5, 100)}) {
      const std::vector<double> first = MatMul(rows, b).ToVector<double>();
      for (int i = 0; i < 3; ++i) EXPECT_EQ(MatMul(rows, b).ToVector<double>(), first);
    }
    EXPECT_EQ(internal::Impl(*weights.block()).attachment != nullptr,
              device->info().gemm_providers[0] == "HIGHWAY");
  }
}

TEST_F(PackedWeightsTest, FollowEveryKindOfWrite) {
  ExpectEveryProductToBe(1);
  Fill(w, 2);
  ExpectEveryProductToBe(2);

  std::array<Tensor, 3> products;
  Sequence sequence(device);
  sequence.Record([&] {
    for (Tensor& product : products) {
      product = MatMul(x, Transpose(w));
      Add(w, 1, w);
    }
  });
  sequence.Run();
  EXPECT_EQ(products[2].ToVector<float>()[0], 600 * 4);
  ExpectEveryProductToBe(5);

  auto* address = static_cast<float*>(w.block()->mutable_data());
  ExpectEveryProductToBe(5);
  std::fill_n(address, w.count(), 6.0F);
  ExpectEveryProductToBe(6);
}

TEST_F(PackedWeightsTest, AreNotTakenForThoseOfAWriteThatStillWaits) {
  {
    Stream stream(device);
    const StreamScope scope(stream);
    std::promise<void> all_submitted;
    device->Exec([&](Context*) { all_submitted.get_future().wait(); }, {}, {});
    for (int i = 0; i < 3; ++i) MatMul(x, Transpose(w));
    Fill(w, 2);
    all_submitted.set_value();
    stream.Sync();
  }
  ExpectEveryProductToBe(2);
}

TEST(CppCpu, AOneDnnPrimitiveRunsOnOtherThreadsThanItsOwn) {
  const auto multiply = [] {
    const Tensor x = Fill(Tensor(OpenDevice("cpu { gemm: ONEDNN }"), {200, 200}), 1);
    return MatMul(x, x).ToVector<float>();
  };
  EXPECT_EQ(multiply(), std::vector(size_t{200} * 200, 200.0F));
  auto other = std::async(std::launch::async, multiply);
  EXPECT_EQ(std::async(std::launch::async, multiply).get(), other.get());
}

TEST(CppCpu, ConvolutionsFollowTheSpecsProvider) {
  if (OpenDevice("cpu")->info().gemm_providers.size() < 2) GTEST_SKIP() << "needs AVX2";
  for (const auto& [provider, launch] :
       {std::pair{"HIGHWAY", "(highway)"}, {"ONEDNN", "(oneDNN)"}}) {
    for (const int channels : {3, 32}) {
      const auto device = OpenDevice(std::string("cpu { gemm: ") + provider + " }");
      const Tensor x = Fill(Tensor(device, {2, channels, 8, 8}), 1);
      const Tensor w = Fill(Tensor(device, {32, channels, 3, 3}), 1);
      Tensor y;
      Sequence sequence(device);
      sequence.Record([&] { y = Conv2d(x, w, {}); }).Run();
      EXPECT_TRUE(MessageHas(sequence.Describe(), {launch}));
      EXPECT_EQ(y.ToVector<int>(), std::vector(2 * 32 * 6 * 6, 9 * channels));
    }
  }
}

TEST(CppCpu, AConvolutionOfFewChannelsAvoidsOneDnnsReferenceLoopAndIsMadeOnce) {
  const auto device = OpenDevice("cpu");
  const auto trace = [&] {
    testing::internal::CaptureStdout();
    dnnl_set_verbose(2);
    Conv2d(Zeros(device, {3, 3, 11, 13}), Zeros(device, {32, 3, 3, 3}));
    dnnl_set_verbose(0);
    return testing::internal::GetCapturedStdout();
  };
  EXPECT_TRUE(MessageHas(trace(), {",create", ",convolution,"}));
  const std::string second = trace();
  EXPECT_TRUE(MessageHas(second, {",convolution,"}));
  EXPECT_FALSE(MessageHas(second, {",create"}));
  EXPECT_FALSE(MessageHas(second, {",convolution,ref"}));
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
