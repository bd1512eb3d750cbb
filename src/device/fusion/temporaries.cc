#include "device/fusion/temporaries.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include "base/arithmetic.h"
#include "memory/pool.h"

namespace cleat::internal {
namespace {

// Suits every vector load, and the tensor cores.
constexpr size_t kAlignment = 256;

// Beyond this, kernels need 64-bit indices and CLBlast refuses.
constexpr size_t kMaxArenaBytes = (size_t{1} << 31) - kAlignment;

// Hands out ranges of one block whose size is not settled yet. Takes the tightest gap that fits.
class Arena {
 public:
  size_t size() const { return size_; }

  std::optional<size_t> TakeGap(size_t bytes) {
    const auto fit = by_size_.lower_bound({bytes, 0});
    if (fit == by_size_.end()) return std::nullopt;
    const auto [length, begin] = *fit;
    RemoveGap(begin);
    if (length > bytes) AddGap(begin + bytes, length - bytes);
    return begin;
  }

  // An empty arena takes any size.
  std::optional<size_t> Grow(size_t bytes, size_t limit) {
    const bool ends_in_gap =
        !gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size_;
    const size_t begin = ends_in_gap ? gaps_.rbegin()->first : size_;
    if (size_ > 0 && begin + bytes > limit) return std::nullopt;
    if (ends_in_gap) RemoveGap(begin);
    size_ = begin + bytes;
    return begin;
  }

  void Release(size_t begin, size_t bytes) {
    if (gaps_.contains(begin + bytes)) bytes += RemoveGap(begin + bytes);
    if (auto before = gaps_.lower_bound(begin); before != gaps_.begin()) {
      if (--before; before->first + before->second == begin) {
        begin = before->first;
        bytes += RemoveGap(begin);
      }
    }
    AddGap(begin, bytes);
  }

 private:
  void AddGap(size_t begin, size_t bytes) {
    gaps_.emplace(begin, bytes);
    by_size_.emplace(bytes, begin);
  }

  size_t RemoveGap(size_t begin) {
    const size_t bytes = gaps_.extract(begin).mapped();
    by_size_.erase({bytes, begin});
    return bytes;
  }

  size_t size_ = 0;
  std::map<size_t, size_t> gaps_;  // Their lengths, by where they begin.
  std::set<std::pair<size_t, size_t>> by_size_;
};

struct Placement {
  size_t last_step = 0;
  bool is_placed = false;
  size_t arena = 0;
  size_t offset = 0;
};

void FindPlace(size_t bytes, size_t limit, std::vector<Arena>& arenas, Placement& placement) {
  for (const bool grows : {false, true}) {
    for (size_t i = 0; i < arenas.size(); ++i) {
      const auto offset = grows ? arenas[i].Grow(bytes, limit) : arenas[i].TakeGap(bytes);
      if (!offset) continue;
      placement = {placement.last_step, true, i, *offset};
      return;
    }
  }
  arenas.emplace_back();
  FindPlace(bytes, limit, arenas, placement);
}

template <typename Fn>
void ForEachTemporaryView(Step& step, const Fn& fn) {
  if (!step.op) return;
  VisitViews(*step.op, ViewVisitor([&](View& view, Access) {
    if (IsTemporary(view.block)) fn(view);
  }));
}

}  // namespace

void GiveMemoryUnlessTemporary(std::span<const Step> steps, Engine& engine) {
  std::unordered_map<const BlockImpl*, long> handles;
  for (const Step& step : steps) {
    step.work.footprint.ForEach([&](BlockImpl& block, Access access) {
      if (block.has_memory()) return;
      // One that is read before it is written carries a value from run to run.
      const bool carries = ++handles[&block] == 1 && access == Access::kRead;
      if (carries || !step.op || !engine.ComputesOn(block)) engine.GiveMemory(block);
    });
  }
  for (const auto& [block, count] : handles) {
    if (block->weak_from_this().use_count() > count) engine.GiveMemory(*block);
  }
}

SharedMemory::SharedMemory(std::span<Step> steps, Engine& engine) {
  std::unordered_map<const BlockImpl*, Placement> placements;
  for (size_t i = 0; i < steps.size(); ++i) {
    ForEachTemporaryView(steps[i], [&](View& view) { placements[view.block].last_step = i; });
  }

  const size_t limit =
      std::min(kMaxArenaBytes, engine.PoolFor(Place::kDevice).settings().largest_block);
  const auto bytes_of = [](const View& view) { return RoundUp(view.block->size(), kAlignment); };
  std::vector<Arena> arenas;
  for (size_t i = 0; i < steps.size(); ++i) {
    ForEachTemporaryView(steps[i], [&](View& view) {
      Placement& placement = placements[view.block];
      if (!placement.is_placed) FindPlace(bytes_of(view), limit, arenas, placement);
    });
    ForEachTemporaryView(steps[i], [&](View& view) {
      Placement& placement = placements[view.block];
      if (placement.last_step != i || !std::exchange(placement.is_placed, false)) return;
      arenas[placement.arena].Release(placement.offset, bytes_of(view));
    });
  }

  for (const Arena& arena : arenas) {
    blocks_.push_back(engine.NewBlock(arena.size(), Place::kDevice));
    engine.GiveMemory(*blocks_.back());
  }
  for (Step& step : steps) {
    ForEachTemporaryView(step, [&](View& view) {
      const Placement& placement = placements[view.block];
      view.block = blocks_[placement.arena].get();
      view.offset += static_cast<int64_t>(placement.offset / SizeOf(view.dtype));
    });
  }
}

std::optional<size_t> SharedMemory::AddressOf(const View& view) const {
  size_t address = view.offset * SizeOf(view.dtype);
  for (const BlockHandle& block : blocks_) {
    if (block.get() == view.block) return address;
    address += block->size();
  }
  return std::nullopt;
}

}  // namespace cleat::internal
