#include "cpu/gemm/packed_weights.h"

#include <algorithm>
#include <mutex>

#include "memory/access.h"

namespace cleat::internal::cpu {
namespace {

constexpr size_t kMostViewsOfABlock = 1024;  // A trainer may keep all of its layers in one.

// What is attached to a block: the views of it that have been seen since it last changed.
struct Sightings {
  uint64_t version = 0;
  std::vector<std::pair<View, std::shared_ptr<const Memory>>> views = {};
};

std::mutex mutex;  // For every block's Sightings.
std::atomic<size_t> bytes_held = 0;

}  // namespace

std::shared_ptr<const Memory> PackedWeights(const View& weights, size_t bytes, size_t limit,
                                            const std::function<void(std::byte*)>& pack) {
  const std::optional<uint64_t> version = SettledVersion(*weights.block);
  std::unique_lock lock(mutex);
  std::shared_ptr<void>& attachment = weights.block->attachment;
  auto* sightings = static_cast<Sightings*>(attachment.get());
  if (sightings == nullptr || sightings->version != version) {
    attachment = version ? std::make_shared<Sightings>(Sightings{*version}) : nullptr;
    sightings = static_cast<Sightings*>(attachment.get());
    if (sightings == nullptr) return nullptr;
  }
  const auto seen = std::ranges::find_if(sightings->views,
                                         [&](const auto& each) { return each.first == weights; });
  if (seen == sightings->views.end()) {
    if (sightings->views.size() < kMostViewsOfABlock)
      sightings->views.emplace_back(weights, nullptr);
    return nullptr;
  }
  if (seen->second) return seen->second;
  if (bytes_held + bytes > limit) return nullptr;
  std::unique_ptr<Memory> memory = AllocateHostMemory(bytes);
  if (!memory) return nullptr;
  bytes_held += bytes;
  std::shared_ptr<const Memory> copy(memory.release(), [bytes](const Memory* gone) {
    bytes_held -= bytes;
    delete gone;
  });

  // Other matmuls need not wait for this. If the block gets new sightings meanwhile, the copy goes
  // with the old ones.
  const std::shared_ptr<void> held = attachment;
  const auto index = seen - sightings->views.begin();
  lock.unlock();
  pack(copy->host);
  lock.lock();
  sightings->views[index].second = copy;
  return copy;
}

}  // namespace cleat::internal::cpu
