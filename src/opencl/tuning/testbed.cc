#include "opencl/tuning/testbed.h"

#include <algorithm>
#include <cmath>

#include "device/engine.h"

namespace cleat::internal::opencl {
namespace {

constexpr double kRoundSeconds = 0.004;
constexpr int kRounds = 5;
constexpr int64_t kWidestAlignment = 256;  // In elements.

View Whole(const View& view) {
  return View::Packed(view.block, DType::kU8, {static_cast<int64_t>(view.block->size())});
}

}  // namespace

double CopiedBytesPerNanosecond(OpenclDevice& device) {
  const MemoryStats memory = device.memory_stats();
  const size_t bytes = std::clamp<size_t>((memory.limit - memory.in_use) / 8, 1, 32 << 20);
  Block* from = device.NewBlock(bytes);
  Block* to = device.NewBlock(bytes);
  double least = INFINITY;
  for (int round = 0; round < 4; ++round) {
    const Clock::time_point start = Clock::now();
    for (int i = 0; i < 4; ++i) device.CopyDataToFrom(to, from, bytes, kDeviceToDevice, 0, 0);
    device.Sync();
    least = std::min(least, SecondsSince(start) / 4);
  }
  device.FreeBlock(from);
  device.FreeBlock(to);
  return 2 * static_cast<double>(bytes) / least / 1e9;
}

View Testbed::Allocate(View layout) {
  layout.offset %= kWidestAlignment;
  const size_t bytes = (layout.offset + layout.Extent()) * SizeOf(layout.dtype);
  layout.block = blocks_.emplace_back(Engine::Of(device_).NewBlock(bytes, Place::kDevice)).get();
  return layout;
}

void Testbed::Upload(const View& view, const std::vector<std::byte>& bytes) {
  Engine::Of(device_).Upload("tune", Whole(view), bytes.data(), DType::kU8);
}

void Testbed::Poison(const View& view) { Upload(view, std::vector(view.block->size(), kPoison)); }

std::vector<std::byte> Testbed::Download(const View& view) {
  std::vector<std::byte> bytes(view.block->size());
  Engine::Of(device_).Download("tune", bytes.data(), DType::kU8, Whole(view));
  return bytes;
}

void Testbed::Repeat(const View& view, const std::vector<std::byte>& values) {
  std::vector<std::byte> bytes;
  while (bytes.size() < view.block->size()) bytes.insert(bytes.end(), values.begin(), values.end());
  Upload(view, bytes);
}

Work Testbed::Prepared(const Op& op, const std::function<void(Plan&)>& prepare) {
  Work work{std::string(NameOf(op)), FootprintOf(op)};
  {
    Plan plan(Engine::Of(device_), work);
    prepare(plan);
  }
  return work;
}

// As a Sequence runs it, so that preparing does not hide the time of a short kernel.
double Testbed::SecondsEach(const Work& work, int64_t repeats) {
  const auto run = [&](Lane& lane) {
    for (int64_t i = 0; i < repeats; ++i) {
      for (const Launch& launch : work.launches) launch.run(lane);
    }
  };
  const Clock::time_point start = Clock::now();
  Engine::Of(device_).Submit({{work.name, work.footprint, {{"tune", run}}}});
  device_.Sync();
  return SecondsSince(start) / static_cast<double>(repeats);
}

double Testbed::Microseconds(const Work& work, double mark_us) {
  // The least, since whatever else the machine does only adds.
  double least = SecondsEach(work, 1);
  for (int round = 0; round < kRounds; ++round) {
    if (least > kRoundSeconds && least * 1e6 > 2 * mark_us) break;
    least = std::min(least, SecondsEach(work, 1 + static_cast<int64_t>(kRoundSeconds / least)));
  }
  return least * 1e6;
}

}  // namespace cleat::internal::opencl
