// cleat-soak [MINUTES]: threads and streams share CLEAT_DEVICE under a tight memory limit. It
// checks every result, and that the process's memory stays flat.
#include <algorithm>
#include <atomic>
#include <cstdio>
#include <random>
#include <thread>

#include "cleat/cleat.h"
#include "cleat/device_spec.pb.h"
#include "support/process.h"

namespace cleat::test {
namespace {

struct Counts {
  std::atomic<int64_t> rounds = 0;
  std::atomic<int64_t> refused = 0;
  std::atomic<int64_t> wrong = 0;
};

// An upload on a new stream, a recorded product on the default one, and a download.
bool RoundIsRight(const std::shared_ptr<Device>& device, const Tensor& shared, int64_t rows,
                  float value) {
  Stream stream(device);
  Tensor x;
  {
    const StreamScope scope(stream);
    x = Tensor::FromVector(device, std::vector(rows * 64, value), {rows, 64}) + 1;
  }
  Tensor y;
  Sequence sequence(device);
  sequence.Record([&] { y = Relu(MatMul(x, shared)) * 2; });
  sequence.RunAsync();
  x = {};
  const StreamScope scope(stream);
  return y.ToVector<float>() == std::vector(rows * 64, 128 * (value + 1));
}

void Work(const std::stop_token& stop, const Tensor& shared, unsigned seed, Counts& counts) {
  std::mt19937 random(seed);
  while (!stop.stop_requested()) {
    try {
      const int64_t rows = 64 * (1 + random() % 32);
      if (!RoundIsRight(shared.device(), shared, rows, static_cast<float>(random() % 100)))
        ++counts.wrong;
      ++counts.rounds;
      if (random() % 100 == 0) shared.device()->TrimMemory();
    } catch (const OutOfMemory&) {
      ++counts.refused;
    }
  }
}

bool Soak(double minutes) {
  DeviceSpec spec = OpenDevice()->spec();
  spec.set_memory_limit("3 MiB");
  const std::shared_ptr<Device> device = OpenDevice(spec);
  const Tensor shared = Fill(Tensor(device, {64, 64}), 1);
  Counts counts;
  std::vector<std::jthread> threads(4);
  for (unsigned seed = 0; seed < threads.size(); ++seed) {
    threads[seed] = std::jthread(Work, shared, seed, std::ref(counts));
  }
  std::vector<int64_t> resident;
  bool goes_on = true;
  for (int tenth = 1; tenth <= 10; ++tenth) {
    const int64_t before = counts.rounds;
    std::this_thread::sleep_for(std::chrono::duration<double>(minutes * 6));
    resident.push_back(ResidentBytes() >> 20);
    goes_on &= counts.rounds > before;
    std::printf("%3d%%: %ld rounds, %ld refused for memory, %ld wrong, %ld MiB resident\n",
                10 * tenth, counts.rounds.load(), counts.refused.load(), counts.wrong.load(),
                resident.back());
    std::fflush(stdout);
  }
  // Kernels are compiled in the first fifth.
  return goes_on && counts.wrong == 0 && resident.back() - resident[1] < 20;
}

}  // namespace
}  // namespace cleat::test

int main(int argc, char** argv) {
  const bool passed = cleat::test::Soak(argc > 1 ? std::stod(argv[1]) : 30);
  std::puts(passed ? "Passed." : "Failed.");
  return passed ? 0 : 1;
}
