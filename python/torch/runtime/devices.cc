#include "runtime/devices.h"

#include <array>
#include <cstdlib>
#include <iostream>
#include <mutex>
#include <utility>
#include <vector>

#include "cleat/platform.h"

namespace cleat::glue {
namespace {

// PyTorch never says that a stream is done with, so a few are handed out in turn, as CUDA's are.
constexpr c10::StreamId kPooledStreams = 8;
constexpr size_t kMostDevices = 64;

struct Slot {
  std::string spec;
  std::once_flag opened;
  std::shared_ptr<Device> device;
  std::mutex mutex;
  std::array<std::unique_ptr<Stream>, kPooledStreams> streams;
  c10::StreamId streams_given = 0;
};

std::vector<std::string> FindSpecs() {
  const char* chosen = std::getenv("CLEAT_DEVICE");
  if (chosen != nullptr && *chosen != '\0') return {chosen};
  std::vector<std::string> specs;
  for (const DeviceInfo& info : ListDevices()) {
    const bool works = info.type == "GPU" && !info.gemm_providers.empty();
    if (works && specs.size() < kMostDevices) specs.push_back(info.spec);
  }
  if (!specs.empty()) return specs;
  std::cerr << "cleat: no OpenCL GPU works here, so cleat:0 is the CPU; see `cleat devices`\n";
  return {"cpu"};
}

// Never destroyed, since tensors may outlive this library's statics.
std::vector<Slot>& Slots() {
  static auto* const slots = [] {
    const std::vector<std::string> specs = FindSpecs();
    auto* found = new std::vector<Slot>(specs.size());
    for (size_t i = 0; i < specs.size(); ++i) (*found)[i].spec = specs[i];
    return found;
  }();
  return *slots;
}

Slot& OpenSlot(c10::DeviceIndex index) {
  const int number = static_cast<uint8_t>(IndexOrCurrent(index));
  TORCH_CHECK(number < DeviceCount(), "cleat:", number,
              " does not exist; the last device is cleat:", DeviceCount() - 1);
  Slot& slot = Slots()[number];
  std::call_once(slot.opened, [&] { slot.device = OpenDevice(slot.spec); });
  return slot;
}

Stream& PooledStream(c10::DeviceIndex index, c10::StreamId id) {
  TORCH_CHECK(id >= 1 && id <= kPooledStreams, "cleat has no stream with the id ", id);
  Slot& slot = OpenSlot(index);
  const std::lock_guard lock(slot.mutex);
  std::unique_ptr<Stream>& stream = slot.streams[id - 1];
  if (stream == nullptr) stream = std::make_unique<Stream>(slot.device);
  return *stream;
}

}  // namespace

c10::DeviceIndex DeviceCount() { return static_cast<c10::DeviceIndex>(Slots().size()); }

const std::shared_ptr<Device>& SharedDeviceAt(c10::DeviceIndex index) {
  return OpenSlot(index).device;
}

c10::DeviceIndex& CurrentIndex() {
  thread_local c10::DeviceIndex index = 0;
  return index;
}

c10::StreamId& CurrentStreamId(c10::DeviceIndex index) {
  thread_local std::array<c10::StreamId, kMostDevices> ids{};
  return ids.at(IndexOrCurrent(index));
}

c10::StreamId NextPooledStreamId(c10::DeviceIndex index) {
  Slot& slot = OpenSlot(index);
  const std::lock_guard lock(slot.mutex);
  return 1 + slot.streams_given++ % kPooledStreams;
}

OnDevice::OnDevice(c10::DeviceIndex index, c10::StreamId stream)
    : device_(DeviceAt(index)), outer_(CurrentIndex()) {
  if (stream != 0) scope_.emplace(PooledStream(index, stream));
  CurrentIndex() = IndexOrCurrent(index);
}

}  // namespace cleat::glue
