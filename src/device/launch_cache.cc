#include "device/launch_cache.h"

#include <absl/container/inlined_vector.h>
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "device/engine.h"
#include "device/plan.h"

namespace cleat::internal {
namespace {

using Key = absl::InlinedVector<int64_t, 64>;

// Everything that a backend reads from the op, but for its name.
void FillKey(const Op& op, Key& key) {
  const auto add = [&](auto... values) { (key.push_back(static_cast<int64_t>(values)), ...); };
  const auto add_view = [&](const View& view) {
    add(view.block->memory().id, view.dtype, view.offset, view.rank());
    for (const int64_t stride : view.strides) add(stride);
  };
  const Map* map = std::get_if<Map>(&op.value);
  const Formula& formula = map != nullptr ? map->formula : std::get<Reduce>(op.value).formula;
  add(op.value.index(), formula.domain.rank(), formula.nodes.size());
  for (const int64_t size : formula.domain) add(size);
  for (const Node& node : formula.nodes) add(node.Code());
  for (const Scalar& scalar : formula.scalars) {
    add(std::bit_cast<int64_t>(scalar.real), scalar.integer);
  }
  for (const View& input : formula.inputs) add_view(input);
  if (map == nullptr) {
    const auto& reduce = std::get<Reduce>(op.value);
    add(reduce.kind, reduce.divisor, reduce.across.has_value(), reduce.across.value_or(false));
    return add_view(reduce.output);
  }
  for (const Map::Output& output : map->outputs) {
    add_view(output.view);
    add(output.node);
  }
}

}  // namespace

bool LaunchCache::Takes(const Op& op) {
  return std::holds_alternative<Map>(op.value) || std::holds_alternative<Reduce>(op.value);
}

void LaunchCache::Prepare(Op&& op, Engine& engine, Work& work) {
  Key key;
  FillKey(op, key);
  const uint64_t hash = XXH3_64bits(key.data(), key.size() * sizeof(int64_t));
  Slot& slot = slots_[hash % slots_.size()];
  std::unique_lock lock(mutex_);
  std::shared_ptr<const Entry> entry = slot.hash == hash ? slot.entry : nullptr;
  const bool has_come_before = std::exchange(slot.latest, hash) == hash;
  lock.unlock();

  if (!entry || !std::equal(key.begin(), key.end(), entry->key.begin(), entry->key.end())) {
    const size_t blocks = work.footprint.writes.size();
    Plan(engine, work).Add(std::move(op));
    // Scratch belongs to this run alone.
    if (!has_come_before || work.footprint.writes.size() > blocks) return;
    entry =
        std::make_shared<Entry>(Entry{{key.begin(), key.end()}, std::exchange(work.launches, {})});
    lock.lock();
    slot.entry = entry;
    slot.hash = hash;
  }
  const std::vector<Launch>* launches = &entry->launches;
  work.cached_launches = {std::move(entry), launches};
}

}  // namespace cleat::internal
