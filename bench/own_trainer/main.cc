// Times the recorded step of the example trainer beside that of cleat::nn, on CLEAT_DEVICE. It is a
// program of its own, since the command does not hold the examples.
#include <algorithm>
#include <chrono>
#include <cstdio>

#include "ops/twins.h"

namespace {

using Clock = std::chrono::steady_clock;

// Runs it for a tenth of a second or more, with no wait between the steps.
double SecondsOfAStep(cleat::Device& device, cleat::Sequence& step) {
  constexpr int kStepsPerWait = 20;
  const Clock::time_point start = Clock::now();
  int steps = 0;
  for (; Clock::now() - start < std::chrono::milliseconds(100); steps += kStepsPerWait) {
    for (int i = 0; i < kStepsPerWait; ++i) step.RunAsync();
    device.Sync();
  }
  return std::chrono::duration<double>(Clock::now() - start).count() / steps;
}

void Compare(const char* name, cleat::test::Twins twins) {
  constexpr int kRounds = 9;
  const std::shared_ptr<cleat::Device> device = twins.loss.device();
  cleat::Sequence own(device);
  cleat::Sequence nn(device);
  own.Record([&] { twins.OwnStep(); }).Run();
  nn.Record([&] { twins.NnStep(); }).Run();
  std::vector<double> own_times(kRounds);
  std::vector<double> nn_times(kRounds);
  for (int round = 0; round < kRounds; ++round) {
    own_times[round] = SecondsOfAStep(*device, own);
    nn_times[round] = SecondsOfAStep(*device, nn);
  }
  std::ranges::sort(own_times);
  std::ranges::sort(nn_times);
  const double own_time = own_times[kRounds / 2];
  const double nn_time = nn_times[kRounds / 2];
  std::printf("%-12s own %9.1f us   cleat::nn %9.1f us   ratio %.3f\n", name, own_time * 1e6,
              nn_time * 1e6, own_time / nn_time);
}

}  // namespace

int main() {
  const std::shared_ptr<cleat::Device> device = cleat::OpenDevice();
  Compare("conv net", {device, own::ConvNetSize{.side = 28, .channels = 16, .classes = 10}, 64});
  Compare(
      "transformer",
      {device,
       own::TransformerSize{.vocabulary = 256, .length = 64, .width = 128, .heads = 2, .blocks = 2},
       8});
}
