#include "device/deferral/draft.h"

#include <xxhash.h>

#include <algorithm>
#include <bit>

#include "ir/structure.h"

namespace cleat::internal {
namespace {

// Longer windows fuse more, and leave the device idle for longer after a wait.
constexpr uint64_t kFullWeight = 96;
constexpr uint64_t kLeastWeight = kFullWeight / 3;
constexpr uint64_t kMostWeight = 2 * kFullWeight;

// What a fast GPU does in the time that a program takes to submit a small op.
constexpr int64_t kBytesInASmallOp = int64_t{32} << 20;
constexpr int64_t kMultiplyAddsInASmallOp = int64_t{4} << 30;
// Large elementwise ops gain the most by fusion, so a window holds many of them all the same.
constexpr int64_t kMostWeightByBytes = 4;

// In a merit. Such an op fuses with nothing before it, so a cut there loses little.
constexpr uint64_t kStartsAfresh = uint64_t{1} << 63;

template <typename T>
void EraseFirst(std::vector<T>& list, size_t count) {
  list.erase(list.begin(), list.begin() + static_cast<std::ptrdiff_t>(count));
}

}  // namespace

void Draft::Add(Op&& op, const NoteUse& note_use) {
  const size_t words = words_.size();
  const size_t uses = uses_.size();
  const size_t numbers = numbers_.size();
  const std::string_view name = NameOf(op);
  const uint64_t name_hash = XXH3_64bits(name.data(), name.size());
  words_.push_back(name_hash);
  AppendStructure(op, words_, numbers_);
  struct {
    const NoteUse& note_use;
    int64_t bytes = 0;
  } seen{note_use};
  VisitViews(
      op, ViewVisitor([this, &seen](View& view, Access access) {
        uses_.push_back({view.block->shared_from_this(), access, seen.note_use(view, access)});
        seen.bytes += view.Extent() * static_cast<int64_t>(SizeOf(view.dtype));
      }));

  const int64_t multiply_adds = MultiplyAddsOf(op);
  const auto weight = static_cast<uint32_t>(
      std::min<int64_t>(1 + std::min(seen.bytes / kBytesInASmallOp, kMostWeightByBytes) +
                            multiply_adds / kMultiplyAddsInASmallOp,
                        kFullWeight));
  recent_names_ = (recent_names_ << 8) + name_hash;
  const bool starts_afresh = multiply_adds > 0 || std::holds_alternative<MapBatch>(op.value);
  entries_.push_back({std::string(name), static_cast<uint32_t>(words_.size() - words),
                      static_cast<uint32_t>(uses_.size() - uses),
                      static_cast<uint32_t>(numbers_.size() - numbers), weight,
                      recent_names_ >> 1 | (starts_afresh ? kStartsAfresh : 0)});
  weight_ += weight;
  ops_.push_back(std::move(op));
}

size_t Draft::DueLength() const {
  if (weight_ < (entries_.back().merit >= kStartsAfresh ? kFullWeight : kMostWeight)) return 0;
  size_t best = 0;
  uint64_t weight_before = 0;
  for (size_t i = 0; i < entries_.size(); weight_before += entries_[i++].weight) {
    if (weight_before < kLeastWeight) continue;
    if (best == 0 || entries_[i].merit >= entries_[best].merit) best = i;
  }
  return best;
}

void Draft::AssignSlots(size_t uses, bool drops_unread, OpWindow& window) {
  // An open table from a block to 1 + its slot.
  std::vector<uint32_t> table(std::bit_ceil(2 * uses));
  std::vector<bool> is_read;
  window.uses.uses.reserve(uses);
  window.blocks.reserve(uses);
  for (auto& [block, access, is_first] : std::span(uses_).first(uses)) {
    size_t at = reinterpret_cast<uintptr_t>(block.get()) * 0x9e3779b97f4a7c15U >> 40;
    while (table[at &= table.size() - 1] != 0 && window.blocks[table[at] - 1] != block) ++at;
    if (table[at] == 0) {
      window.blocks.push_back(std::move(block));
      window.is_temporary.push_back(is_first);
      is_read.push_back(false);
      table[at] = static_cast<uint32_t>(window.blocks.size());
    }
    const uint32_t slot = table[at] - 1;
    window.uses.uses.push_back({slot, access});
    is_read[slot] = access == Access::kRead;  // Since it was last written.
  }
  EraseFirst(uses_, uses);
  for (size_t slot = 0; slot < window.blocks.size(); ++slot) {
    window.is_temporary[slot] = window.is_temporary[slot] && (drops_unread || is_read[slot]) &&
                                window.blocks[slot].use_count() == 1;
  }
}

std::unique_ptr<OpWindow> Draft::Take(
    size_t count, bool drops_unread,
    const std::function<std::shared_ptr<Schedule>(const OpWindow::Key&)>& find) {
  auto window = std::make_unique<OpWindow>();
  size_t words = 0;
  uint32_t uses = 0;
  size_t numbers = 0;
  window->uses.ends.reserve(count);
  for (const Entry& entry : std::span(entries_).first(count)) {
    words += entry.words;
    numbers += entry.numbers;
    weight_ -= entry.weight;
    window->uses.ends.push_back(uses += entry.uses);
  }
  AssignSlots(uses, drops_unread, *window);
  window->numbers.assign(numbers_.data(), numbers_.data() + numbers);

  const XXH128_hash_t structure = XXH3_128bits(words_.data(), words * sizeof(uint64_t));
  std::vector<uint64_t> whole = {structure.low64, structure.high64};
  whole.reserve(whole.size() + uses);
  for (const UseTable::Use& use : window->uses.uses) {
    whole.push_back(uint64_t{use.slot} << 1 |
                    static_cast<uint64_t>(window->is_temporary[use.slot]));
  }
  const XXH128_hash_t key = XXH3_128bits(whole.data(), whole.size() * sizeof(uint64_t));
  window->key = {key.low64, key.high64};

  window->schedule = find(window->key);
  if (!window->schedule) {
    window->ops.reserve(count);
    window->names.reserve(count);
    for (size_t i = 0; i < count; ++i) {
      Rename(window->ops.emplace_back(std::move(ops_[i])),
             window->names.emplace_back(std::move(entries_[i].name)));
    }
  }
  EraseFirst(ops_, count);
  EraseFirst(entries_, count);
  EraseFirst(words_, words);
  EraseFirst(numbers_, numbers);
  return window;
}

}  // namespace cleat::internal
