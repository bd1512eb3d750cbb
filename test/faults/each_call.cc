// Fails each OpenCL call of a short run in turn. Every case must give the right result and log its
// trouble, or throw and name the cause. It must leak nothing, and the device must work afterwards.
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <mutex>

#include "cleat/nn/trainer.h"
#include "faults/control.h"
#include "support/devices.h"
#include "support/temp_folder.h"

namespace cleat::test {
namespace {

using Values = std::vector<float>;
using Workload = Values (*)(const std::shared_ptr<Device>&);

FaultControl& Control() {
  static auto* const kControl = [] {
    setenv("OPENCL_LAYERS", CLEAT_FAULT_LAYER, /*overwrite=*/1);
    return static_cast<FaultControl*>(dlsym(dlopen(CLEAT_FAULT_LAYER, RTLD_NOW), "cleat_faults"));
  }();
  return *kControl;
}

// Two steps, with uploads on a stream of their own.
Values Train(const std::shared_ptr<Device>& device) {
  device->SetRandSeed(1);
  nn::Linear model(device, 4, 3);
  nn::Sgd sgd(model.Parameters(), {.learning_rate = 0.1});
  nn::Trainer trainer(device, sgd, [&](const nn::Batch& batch) {
    Tensor loss = CrossEntropy(model.Forward(batch.inputs), batch.labels);
    loss.Backward();
    return loss;
  });
  nn::Loader loader(
      {Tensor::FromVector<float>(device, {1, 0, 2, 0, 0, 3, 0, 1, 2, 2, 0, 0, 1, 1, 1, 4}, {4, 4}),
       Tensor::FromVector<int64_t>(device, {0, 1, 2, 1}, {4})},
      2);
  loader.StartEpoch(0);
  while (const std::optional<nn::Batch> batch = loader.Next()) trainer.Step(*batch);
  Values result = model.State().at("weight").ToVector<float>();
  result.push_back(static_cast<float>(trainer.TakeMeanLoss()));
  return result;
}

// The last steps are fused, and the long one goes to the queue's own thread.
Values RepeatEagerSteps(const std::shared_ptr<Device>& device) {
  Tensor x = Tensor::FromVector<float>(device, {1, 0, 2, 1}, {2, 2});
  for (int step = 0; step < 4; ++step) {
    x = Relu(MatMul(x, x) * 0.5 + step);
    device->AwaitFusedKernels();
  }
  for (int step = 0; step < 33; ++step) x = MatMul(x, Identity(device, 2)) + 1;
  return x.ToVector<float>();
}

Values AddOne(const std::shared_ptr<Device>& device) {
  return (Tensor::FromVector<float>(device, {1, 2}, {2}) + 1).ToVector<float>();
}

bool NamesTheCause(std::string_view text) {
  return text.find("CL_OUT_OF_RESOURCES") != text.npos || text.find("the driver") != text.npos;
}

// Returns whether the run got as far as that call.
bool FailOneCall(int64_t call, const std::string& spec, Workload workload, const Values& expected) {
  FaultControl& control = Control();
  std::atomic<bool> was_logged = false;
  SetLogHandler(
      [&](LogLevel, std::string_view text) { was_logged = was_logged || NamesTheCause(text); });
  control.failed = nullptr;
  control.fail_at = control.calls + call;
  std::shared_ptr<Device> device;
  Values result;
  const std::string message = MessageOf<Error>([&] {
    device = OpenDevice(spec);
    result = workload(device);
    device->Sync();
  });
  const char* failed = control.failed;
  SCOPED_TRACE(testing::Message() << "call " << call << ", "
                                  << (failed != nullptr ? failed : "none"));
  if (message != "(nothing was thrown)") {
    EXPECT_TRUE(NamesTheCause(message)) << message;
  } else {
    EXPECT_EQ(result, expected);
    EXPECT_TRUE(was_logged || failed == nullptr);
  }
  if (!control.is_loss) {
    control.fail_at = -1;
    if (device == nullptr) device = OpenDevice(spec);
    MessageOf<Error>([&] { device->Sync(); });  // Queued work may have a failure left to tell.
    EXPECT_NO_THROW(EXPECT_EQ(workload(device), expected));
  }
  device.reset();
  control.fail_at = -1;
  SetLogHandler({});
  return failed != nullptr;
}

// This process never loads a driver itself, so each child starts as a new program would. The child
// writes its own failures. Gives what `body` returned.
bool InAChild(const std::function<bool()>& body) {
  Control();
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    alarm(900);
    const bool result = body();
    std::fflush(nullptr);
    _exit(testing::Test::HasFailure() ? 2 : static_cast<int>(result));
  }
  int status = -1;
  waitpid(child, &status, 0);
  const bool passed = WIFEXITED(status) && WEXITSTATUS(status) < 2;
  EXPECT_TRUE(passed) << "the child ended with status " << status;
  return passed && WEXITSTATUS(status) == 1;
}

// With programs built already.
void FailEachCall(const std::string& spec, bool is_loss, Workload workload = Train) {
  InAChild([&] {
    const Values expected = workload(OpenDevice(spec));
    const int64_t references = Control().references;
    Control().is_loss = is_loss;
    int64_t call = 0;
    for (; FailOneCall(call, spec, workload, expected); ++call) {
      EXPECT_EQ(Control().references.exchange(references), references) << "call " << call;
    }
    EXPECT_GT(call, 100) << "the OpenCL loader may have no layers";
    return false;
  });
}

TEST(Faults, EachCallOfATrainingRun) { FailEachCall("opencl { gemm: PORTABLE }", false); }

TEST(Faults, EachCallWithClblastAndStagedTransfers) {
  FailEachCall("opencl { gemm: CLBLAST map_transfers: false }", false);
}

TEST(Faults, EachCallWithDeferral) {
  FailEachCall("deferral: ON opencl { gemm: PORTABLE }", false);
  FailEachCall("deferral: ON opencl { gemm: PORTABLE }", false, RepeatEagerSteps);
}

TEST(Faults, TheDeviceIsLostAtEachCall) { FailEachCall("opencl { map_transfers: false }", true); }

TEST(Faults, ADriverThatRunsOutAtFirstUseGetsIdleMemoryBack) {
  InAChild([] {
    constexpr int64_t kMiB = 1 << 20;
    const auto device = OpenDevice("opencl");
    const auto sum_of_ones = [&](int64_t bytes) {
      return Sum(Fill(Tensor(device, {bytes}, DType::kU8), 1)).Item<int64_t>();
    };
    Control().room = 10 * kMiB;
    for (const int64_t size : {3, 5, 7}) EXPECT_EQ(sum_of_ones(size * kMiB), size * kMiB);
    EXPECT_ERROR(OutOfMemory, sum_of_ones(11 * kMiB), "the driver has no more");
    // Another program takes some, and a launch is the first to know.
    const Tensor x = Zeros(device, {4});
    sum_of_ones(7 * kMiB);
    Control().room = kMiB;
    EXPECT_EQ(Add(x, 1, x).ToVector<float>(), Values(4, 1));
    return false;
  });
}

TEST(Faults, DeferredWorkThatFindsNoMemoryGoesOnLaterOrIsDropped) {
  InAChild([] {
    constexpr int64_t kMiB = 1 << 20;
    const auto device = OpenDevice("deferral: ON opencl {}");
    const auto ones = [&](int64_t bytes) { return Fill(Tensor(device, {bytes}, DType::kU8), 1); };
    const Tensor apart = ones(4);
    Control().room = 10 * kMiB;
    Tensor hog = ones(7 * kMiB);
    const Tensor waiting = Sum(ones(5 * kMiB));
    for (int attempt = 0; attempt < 2; ++attempt)
      EXPECT_ERROR(OutOfMemory, waiting.Item<int64_t>(), "the driver has no more", "Deferred");
    EXPECT_EQ(apart.ToVector<float>(), Values(4, 1));
    hog = {};
    EXPECT_EQ(waiting.Item<int64_t>(), 5 * kMiB);

    Tensor hopeless = Sum(ones(11 * kMiB));
    const Tensor behind = Sum(ones(kMiB));
    EXPECT_ERROR(OutOfMemory, device->Sync(), "the driver has no more");
    hopeless = {};
    EXPECT_EQ(behind.Item<int64_t>(), kMiB);
    return false;
  });
}

TEST(Faults, EachCallOfAStartWithAnEmptyAndAFilledProgramCache) {
  for (const bool is_filled : {false, true}) {
    const TempFolder folder;
    const std::string spec = "opencl { program_cache: \"" + folder.path.string() + "\" }";
    InAChild([&] { return AddOne(OpenDevice(spec)).empty(); });
    int64_t call = 0;
    for (bool goes_on = true; goes_on; ++call) {
      if (!is_filled) std::filesystem::remove_all(folder.path);
      goes_on = InAChild([&] { return FailOneCall(call, spec, AddOne, {2, 3}); });
    }
    EXPECT_GT(call, 40);
  }
}

}  // namespace
}  // namespace cleat::test
