#include "runtime/allocators.h"

#include <c10/core/CachingDeviceAllocator.h>

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>

#include "runtime/devices.h"

namespace cleat::glue {
namespace {

// PyTorch does arithmetic on data pointers, and an OpenCL buffer has none. So each block gets a
// slot of addresses that no process can map, and a stray access faults.
constexpr uintptr_t kFirstAddress = uintptr_t{1} << 62;
constexpr int kSlotBits = 40;
constexpr size_t kSlots = kFirstAddress >> kSlotBits;

struct Allocation {
  uintptr_t address;
  c10::DeviceIndex index = 0;
  std::shared_ptr<Device> owner = nullptr;  // Of a block that is not this allocator's own.
  SharedBlock block = {};
};

class BlockAllocator final : public c10::DeviceAllocator {
 public:
  static BlockAllocator& Instance() {
    static auto* const instance = new BlockAllocator;
    return *instance;
  }

  c10::DataPtr allocate(size_t size) override {
    return Adopt(Translating([&] { return DeviceAt(CurrentIndex()).NewSharedBlock(size); }));
  }

  c10::DataPtr Adopt(SharedBlock block, std::shared_ptr<Device> owner = nullptr) {
    const c10::DeviceIndex index = CurrentIndex();
    const size_t size = block.get()->size();
    const std::lock_guard lock(mutex_);
    TORCH_CHECK_WITH(OutOfMemoryError,
                     size >> kSlotBits == 0 && (!free_.empty() || slots_.size() < kSlots),
                     "cleat holds at most 2^22 storages at once, each of less than 1 TiB");
    if (free_.empty())
      free_.push_back(
          &slots_.emplace_back(Allocation{kFirstAddress + (slots_.size() << kSlotBits)}));
    Allocation& allocation = *free_.back();
    free_.pop_back();
    allocation = {allocation.address, index, std::move(owner), std::move(block)};
    Usage& usage = usage_[index];
    usage.blocks.increase(1);
    usage.bytes.increase(size);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it is never dereferenced.
    void* data = size > 0 ? reinterpret_cast<void*>(allocation.address) : nullptr;
    return {data, &allocation, Free, {kDeviceType, index}};
  }

  Location Locate(const c10::DataPtr& data) {
    if (data.get_deleter() != Free) return Locate(data.get());  // As a slice of a storage has.
    return {static_cast<const Allocation*>(data.get_context())->block.get(), 0};
  }

  void copy_data(void* destination, const void* source, size_t size) const override {
    if (size == 0) return;
    const Location to = Instance().Locate(destination);
    const Location from = Instance().Locate(source);
    const OnDevice on(CurrentIndex());
    on.device().CopyDataToFrom(to.block, from.block, size, DirectionOf(*to.block), to.offset,
                               from.offset);
  }

  static CopyDirection DirectionOf(const Block& block) {
    return block.place() == Place::kDevice ? kDeviceToDevice : kHostToHost;
  }

  bool initialized() override {
    const std::lock_guard lock(mutex_);
    return !usage_.empty();
  }

  void emptyCache(c10::MempoolId_t /*pool*/) override {
    for (c10::DeviceIndex index = 0; index < DeviceCount(); ++index) {
      if (std::unique_lock lock(mutex_); !usage_.contains(index)) continue;
      DeviceAt(index).TrimMemory();
    }
  }

  // A block knows the work that uses it, on any stream.
  void recordStream(const c10::DataPtr& /*data*/, c10::Stream /*stream*/) override {}

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex index) override {
    const MemoryStats pool = DeviceAt(index).memory_stats();
    const std::lock_guard lock(mutex_);
    Usage& usage = usage_[IndexOrCurrent(index)];
    usage.reserved.current = static_cast<int64_t>(pool.in_use + pool.cached);
    // Scratch and the temporaries of compiled graphs have no tensors.
    usage.bytes.peak = std::max(usage.bytes.peak, static_cast<int64_t>(pool.recent_peak));
    usage.reserved.peak = std::max({usage.reserved.peak, usage.reserved.current, usage.bytes.peak});
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.allocation[0] = stats.active[0] = usage.blocks;
    stats.allocated_bytes[0] = stats.active_bytes[0] = stats.requested_bytes[0] = usage.bytes;
    stats.reserved_bytes[0] = usage.reserved;
    stats.num_device_alloc = static_cast<int64_t>(pool.driver_calls);
    return stats;
  }

  void resetAccumulatedStats(c10::DeviceIndex index) override {
    ForEachStat(index, &Stat::reset_accumulated);
  }

  void resetPeakStats(c10::DeviceIndex index) override {
    DeviceAt(index).ResetRecentPeak();
    ForEachStat(index, &Stat::reset_peak);
  }

  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex index) override {
    const MemoryStats pool = DeviceAt(index).memory_stats();
    return {pool.limit - std::min(pool.limit, pool.in_use + pool.cached), pool.limit};
  }

 private:
  using Stat = c10::CachingAllocator::Stat;

  struct Usage {
    Stat blocks;
    Stat bytes;
    Stat reserved;
  };

  static void Free(void* context) {
    BlockAllocator& self = Instance();
    auto* allocation = static_cast<Allocation*>(context);
    const Allocation freed =
        std::exchange(*allocation, {allocation->address});  // It goes outside the lock.
    const std::lock_guard lock(self.mutex_);
    Usage& usage = self.usage_[freed.index];
    usage.blocks.decrease(1);
    usage.bytes.decrease(freed.block.get()->size());
    self.free_.push_back(allocation);
  }

  Location Locate(const void* data) {
    const auto address = reinterpret_cast<uintptr_t>(data);
    const size_t slot = (address - kFirstAddress) >> kSlotBits;
    const std::lock_guard lock(mutex_);
    TORCH_CHECK(slot < slots_.size() && slots_[slot].block.get() != nullptr,
                "this tensor's memory was not allocated by cleat");
    return {slots_[slot].block.get(), static_cast<int64_t>(address - slots_[slot].address)};
  }

  void ForEachStat(c10::DeviceIndex index, void (Stat::*reset)()) {
    const std::lock_guard lock(mutex_);
    Usage& usage = usage_[IndexOrCurrent(index)];
    for (Stat* stat : {&usage.blocks, &usage.bytes, &usage.reserved}) (stat->*reset)();
  }

  std::mutex mutex_;
  std::deque<Allocation> slots_;
  std::vector<Allocation*> free_;
  std::map<c10::DeviceIndex, Usage> usage_;
};

class PinnedBlockAllocator final : public c10::Allocator {
 public:
  static PinnedBlockAllocator& Instance() {
    static auto* const instance = new PinnedBlockAllocator;
    return *instance;
  }

  c10::DataPtr allocate(size_t size) override {
    if (size == 0) return {nullptr, c10::kCPU};
    SharedBlock block =
        Translating([&] { return DeviceAt(CurrentIndex()).NewSharedBlock(size, Place::kPinned); });
    void* data = block.get()->shared_data();
    const std::lock_guard lock(mutex_);
    live_[reinterpret_cast<uintptr_t>(data)] = std::move(block);
    return {data, data, Free, c10::kCPU};
  }

  void copy_data(void* destination, const void* source, size_t size) const override {
    default_copy_data(destination, source, size);
  }

  std::optional<Location> Locate(const void* data) {
    const auto address = reinterpret_cast<uintptr_t>(data);
    const std::lock_guard lock(mutex_);
    const auto after = live_.upper_bound(address);
    if (after == live_.begin()) return std::nullopt;
    const auto& [start, block] = *std::prev(after);
    if (address - start >= block.get()->size()) return std::nullopt;
    return Location{block.get(), static_cast<int64_t>(address - start)};
  }

 private:
  static void Free(void* data) {
    const std::lock_guard lock(Instance().mutex_);
    Instance().live_.erase(reinterpret_cast<uintptr_t>(data));
  }

  std::mutex mutex_;
  std::map<uintptr_t, SharedBlock> live_;
};

REGISTER_ALLOCATOR(kDeviceType, &BlockAllocator::Instance())

}  // namespace

c10::Allocator* DeviceAllocator() { return &BlockAllocator::Instance(); }
c10::Allocator* PinnedAllocator() { return &PinnedBlockAllocator::Instance(); }

std::optional<Location> PinnedLocationOf(const void* data) {
  return PinnedBlockAllocator::Instance().Locate(data);
}

c10::Storage StorageOver(Block* block, std::shared_ptr<Device> owner) {
  return {c10::Storage::use_byte_size_t(), block->size(),
          BlockAllocator::Instance().Adopt(SharedBlock(block), std::move(owner)), DeviceAllocator(),
          /*resizable=*/false};
}

Location LocationOf(const c10::Storage& storage) {
  return BlockAllocator::Instance().Locate(storage.data_ptr());
}

void ResizeStorage(const c10::Storage& storage, size_t size) {
  TORCH_CHECK(storage.resizable(), "this storage cannot be resized");
  const OnDevice on(storage.device().index());
  c10::DataPtr data = DeviceAllocator()->allocate(size);
  DeviceAllocator()->copy_data(data.get(), storage.data(), std::min(size, storage.nbytes()));
  storage.set_data_ptr_noswap(std::move(data));
  storage.set_nbytes(size);
}

}  // namespace cleat::glue
