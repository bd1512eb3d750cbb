#include <future>
#include <optional>
#include <random>
#include <thread>
#include <utility>

#include "support/work.h"

namespace cleat::test {
namespace {

LABEL_THIS_FILE(label::kTsan);

using namespace std::chrono_literals;
using OrderingTest = DeviceTest;

// Holds the current stream, as a writer of `block`, until Open.
class Gate {
 public:
  Gate(Device& device, Block* block) {
    device.Exec(
        [this, opened = promise_.get_future().share()](Context* context) {
          if (context->queue() == nullptr) return opened.wait();
          cl_context owner = nullptr;
          clGetCommandQueueInfo(context->queue(), CL_QUEUE_CONTEXT, sizeof(cl_context), &owner,
                                nullptr);
          event_ = clCreateUserEvent(owner, nullptr);
          clEnqueueBarrierWithWaitList(context->queue(), 1, &event_, nullptr);
        },
        {}, {block});
  }

  void Open() {
    promise_.set_value();
    if (event_ == nullptr) return;
    clSetUserEventStatus(event_, CL_COMPLETE);
    clReleaseEvent(event_);
  }

 private:
  std::promise<void> promise_;
  cl_event event_ = nullptr;
};

TEST_P(OrderingTest, AStreamFollowsWhatConflictsAndNothingElse) {
  Block* shared = BlockOf(*device, "0");
  Block* copy = BlockOf(*device, "-");
  Block* unrelated = BlockOf(*device, "-");
  Stream writer(device);
  Stream reader(device);
  std::optional<Gate> gate;
  {
    const StreamScope scope(writer);
    gate.emplace(*device, shared);
    device->Exec(FillWith(shared, '1'), {}, {shared});
  }
  const StreamScope scope(reader);
  device->Exec(FillWith(unrelated, 'u'), {}, {unrelated});
  EXPECT_TRUE(reader.Mark().WaitFor(60s));

  device->Exec([=, this](Context*) { device->CopyDataToFrom(copy, shared, 1, kDeviceToDevice); },
               {shared}, {copy});
  const Event copied = reader.Mark();
  EXPECT_FALSE(copied.WaitFor(20ms));
  gate->Open();
  copied.Wait();
  EXPECT_EQ(BytesOf(*device, copy), "1");
}

TEST_P(OrderingTest, FreeingABlockInUseIsSafeAndDoesNotWait) {
  Block* doomed = device->NewBlock(4);
  Block* empty = device->NewBlock(0);
  Stream stream(device);
  std::optional<Gate> gate;
  {
    const StreamScope scope(stream);
    gate.emplace(*device, doomed);
    device->Exec(FillWith(doomed, 'd'), {empty}, {doomed});
  }
  device->FreeBlock(doomed);
  device->FreeBlock(empty);
  Block* heir = device->NewBlock(4);
  device->Exec(FillWith(heir, 'h'), {}, {heir});
  gate->Open();
  device->Sync();
  EXPECT_EQ(BytesOf(*device, heir), "hhhh");
}

TEST_P(OrderingTest, ABorrowedBlockIsReleasedAfterItsWorkWithoutTheCallerWaiting) {
  std::string bytes = "ab";
  std::promise<void> released;
  Block* block = device->BorrowBlock(bytes.data(), 2, [&] { released.set_value(); });
  EXPECT_EQ(block->data(), bytes.data());
  Stream stream(device);
  const StreamScope scope(stream);
  Gate gate(*device, block);
  device->FreeBlock(block);
  const std::future<void> release = released.get_future();
  EXPECT_EQ(release.wait_for(20ms), std::future_status::timeout);
  gate.Open();
  EXPECT_EQ(release.wait_for(60s), std::future_status::ready);
}

TEST_P(OrderingTest, FreeingABorrowedBlockWithoutAReleaseWaits) {
  std::string bytes = "ab";
  Block* block = device->BorrowBlock(bytes.data(), 2);
  Stream stream(device);
  const StreamScope scope(stream);
  Gate gate(*device, block);
  const std::future<void> freed = std::async(std::launch::async, [&] { device->FreeBlock(block); });
  EXPECT_EQ(freed.wait_for(20ms), std::future_status::timeout);
  gate.Open();
  EXPECT_EQ(freed.wait_for(60s), std::future_status::ready);
}

TEST_P(OrderingTest, AWaitOnAnAsynchronousRunCanTimeOut) {
  const Tensor x = Zeros(device, {});
  Sequence sequence(device);
  sequence.Record([&] { Add(x, 1, x); }).Run();
  Stream stream(device);
  std::optional<Gate> gate;
  {
    const StreamScope scope(stream);
    gate.emplace(*device, x.block());
  }
  const Event done = sequence.RunAsync();
  EXPECT_FALSE(done.WaitFor(0s));
  EXPECT_FALSE(done.WaitFor(10ms));
  gate->Open();
  EXPECT_TRUE(done.WaitFor(std::chrono::nanoseconds::max()));
  EXPECT_EQ(x.Item<float>(), 2);
}

// Steps on a few tensors of two devices, whose results depend on their exact order.
class RandomProgram {
 public:
  RandomProgram(const std::vector<std::shared_ptr<Device>>& devices, uint64_t seed)
      : random_(seed) {
    for (int64_t i = 0; i < 6; ++i) {
      tensors_.push_back(Fill(Tensor(devices[i % 2], {kLength}, DType::kI32), i));
      expected_.push_back(static_cast<uint32_t>(i));
    }
  }

  void Step() {
    const size_t to = random_() % tensors_.size();
    const size_t from = random_() % tensors_.size();
    const uint64_t kind = random_() % 6;
    if (kind == 0) {
      const Tensor between(tensors_[0].device(), {kLength}, DType::kI32,
                           random_() % 2 == 0 ? Place::kPinned : Place::kHost);
      Copy(tensors_[to], Copy(between, tensors_[from]));
      expected_[to] = expected_[from];
    } else if (kind == 1) {
      Sequence(tensors_[to].device())
          .Record([&] { Add(tensors_[to] * 5, 2, tensors_[to]); })
          .RunAsync();
      expected_[to] = expected_[to] * 5 + 2;
    } else if (kind == 2) {
      Copy(tensors_[to], tensors_[from]);
      expected_[to] = expected_[from];
    } else {
      // Its temporaries go back to the pool while they are in use.
      Add(tensors_[to] * 3 + 1, To(tensors_[from], tensors_[to].device()), tensors_[to]);
      expected_[to] = expected_[to] * 3 + 1 + expected_[from];
    }
  }

  void Check() const {
    for (size_t i = 0; i < tensors_.size(); ++i) {
      EXPECT_TRUE(tensors_[i].ToVector<int32_t>() ==
                  std::vector(kLength, static_cast<int32_t>(expected_[i])))
          << "tensor " << i;
    }
  }

 private:
  static constexpr int64_t kLength = 4096;
  std::mt19937_64 random_;
  std::vector<Tensor> tensors_;
  std::vector<uint32_t> expected_;
};

void CheckRandomPrograms(const std::vector<std::shared_ptr<Device>>& devices, int threads) {
  std::vector<std::unique_ptr<Stream>> streams(6);
  for (size_t i = 0; i < streams.size(); ++i) streams[i] = std::make_unique<Stream>(devices[i % 2]);
  // Threads take turns at a shared program, and run their own meanwhile, all on the same streams.
  RandomProgram shared(devices, 99);
  std::mutex turn;
  const auto work = [&](uint64_t seed) {
    RandomProgram own(devices, seed);
    std::mt19937_64 random(seed);
    for (int step = 0; step < 150; ++step) {
      std::array<std::optional<StreamScope>, 2> scopes;
      for (size_t i = 0; i < scopes.size(); ++i) {
        if (const size_t pick = random() % 4; pick < 3) scopes[i].emplace(*streams[2 * pick + i]);
      }
      own.Step();
      const std::lock_guard lock(turn);
      shared.Step();
    }
    own.Check();
  };
  std::vector<std::jthread> running(threads);
  for (int i = 0; i < threads; ++i) running[i] = std::jthread(work, i);
  running.clear();
  shared.Check();
}

TEST_P(OrderingTest, RandomProgramsOnStreamsAndThreadsEqualTheirSerialRun) {
  for (const std::string& other : DeviceSpecs())
    CheckRandomPrograms({device, OpenDevice(other)}, 3);
  CheckRandomPrograms(
      {IsCpu() ? device : Reopen("opencl { map_transfers: false }"), OpenDevice("cpu")}, 3);
}

LABELED_TEST_P(OrderingTest, RandomProgramsFromOneThreadEqualTheirSerialRun, label::kTwoDevices) {
  for (const std::string& other : DeviceSpecs())
    CheckRandomPrograms({device, OpenDevice(other)}, 1);
}

TEST_P(OrderingTest, UpdatesFromManyThreadsAreAtomic) {
  const Tensor counter = Zeros(device, {100});
  {
    std::array<std::jthread, 8> threads;
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        Stream stream(device);
        const StreamScope scope(stream);
        for (int i = 0; i < 50; ++i) Add(counter, 1, counter);
      });
    }
  }
  EXPECT_EQ(counter.ToVector<float>(), std::vector<float>(100, 400));
}

TEST_P(OrderingTest, AFaultOnOneStreamIsThrownByAReadOnAnother) {
  const Tensor label = Fill(Tensor(device, {1}, DType::kI64), 5);
  Stream stream(device);
  Tensor loss;
  {
    const StreamScope scope(stream);
    loss = CrossEntropy(Zeros(device, {1, 2}), label);
  }
  EXPECT_ERROR(InvalidArgument, (loss + 1).Item<float>(), "labels must be in [0, 2), got 5");
}

TEST_P(OrderingTest, APendingFaultStopsNoWorkAndReachesEveryDeviceThatRestsOnIt) {
  const auto other = OpenDevice("cpu");
  const Tensor unrelated = Zeros(device, {});
  const Tensor loss =
      CrossEntropy(Zeros(device, {1, 2}), Fill(Tensor(device, {1}, DType::kI64), 5));
  const Tensor pinned = Copy(Tensor(device, {}, DType::kF32, Place::kPinned), loss);
  const Tensor there = Copy(Tensor(other, {}), pinned);
  {
    Stream stream(device);
    const StreamScope scope(stream);
    Fill(unrelated, 7);
  }
  EXPECT_ERROR(InvalidArgument, there.Item<float>(), "got 5");
  EXPECT_ERROR(InvalidArgument, loss.Item<float>(), "got 5");
  EXPECT_EQ(unrelated.Item<float>(), 7);
}

TEST_P(OrderingTest, RandomNumbersDrawnInsideAnExecKeepTheirOrder) {
  const Tensor first(device, {});
  const auto draw = [=](Context*) { FillUniform(first); };
  EXPECT_ERROR(InvalidArgument, device->Exec(draw, {}, {first.block()}), "use_rand");
  Stream stream(device);
  {
    const StreamScope scope(stream);
    device->Exec([](Context*) { std::this_thread::sleep_for(20ms); }, {}, {});
    device->Exec(draw, {}, {first.block()}, /*use_rand=*/true);
  }
  const auto second = FillUniform(Tensor(device, {})).Item<float>();
  const auto serial = Reopen("");
  EXPECT_EQ(first.Item<float>(), FillUniform(Tensor(serial, {})).Item<float>());
  EXPECT_EQ(second, FillUniform(Tensor(serial, {})).Item<float>());
}

TEST_P(OrderingTest, AnExecCannotGiveAnotherDeviceWork) {
  const Tensor x(OpenDevice("cpu"), {});
  EXPECT_ERROR(InvalidArgument, device->Exec([&](Context*) { Fill(x, 1); }, {}, {}),
               "only the same device");
}

TEST_P(OrderingTest, AStreamFitsInTheMemoryThatTheSerialRunNeeds) {
  const auto limited = Reopen("memory_limit: '1 MiB'");
  Stream stream(limited);
  const StreamScope scope(stream);
  Tensor y = Zeros(limited, {100'000});
  for (int i = 0; i < 100; ++i) y = y + 1;
  EXPECT_EQ(Slice(y, 0, 0, 1).Item<int>(), 100);
}

TEST_P(OrderingTest, ADeviceWaitsForAnothersWorkOnMemoryThatItBorrowed) {
  char byte = 0;
  auto owner = std::make_unique<CppCPU>();
  Stream stream(device);
  const StreamScope scope(stream);
  Gate gate(*device, owner->BorrowBlock(&byte, 1));
  const std::future<void> gone = std::async(std::launch::async, [&] { owner.reset(); });
  EXPECT_EQ(gone.wait_for(20ms), std::future_status::timeout);
  gate.Open();
  EXPECT_EQ(gone.wait_for(60s), std::future_status::ready);
}

TEST_P(OrderingTest, AReleaseCallbackMayHoldTheLastReferenceToItsDevice) {
  char byte = 0;
  std::promise<void> gone;
  std::shared_ptr<Device> owner(new CppCPU, [&](const Device* last) {
    delete last;
    gone.set_value();
  });
  Block* block = owner->BorrowBlock(&byte, 1, [owner] {});
  Stream stream(device);
  const StreamScope scope(stream);
  Gate gate(*device, block);
  std::exchange(owner, nullptr)->FreeBlock(block);
  gate.Open();
  EXPECT_EQ(gone.get_future().wait_for(60s), std::future_status::ready);
}

CLEAT_ON_EVERY_DEVICE(OrderingTest);

}  // namespace
}  // namespace cleat::test
