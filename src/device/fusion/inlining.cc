#include "device/fusion/inlining.h"

#include <algorithm>
#include <set>
#include <unordered_map>

namespace cleat::internal {
namespace {

constexpr size_t kMostReaders = 4;

class Inliner {
 public:
  Inliner(std::vector<Step>& steps, const FusionRules& rules) : steps_(steps), rules_(rules) {
    for (size_t i = 0; i < steps.size(); ++i) {
      if (steps[i].is_fence) fences_.insert(i);
      for (const Touch& touch : TouchesOf(steps[i]))
        (touch.access == Access::kRead ? readers_ : writers_)[touch.block].insert(i);
    }
  }

  // Returns whether its readers now do the step themselves.
  bool TryInlining(size_t index) {
    const Step& step = steps_[index];
    const std::optional<Map> map = rules_.PlainMapOf(step);
    if (!map || map->outputs.size() > 1) return false;
    const BlockImpl* block = map->outputs[0].view.block;
    const std::set<size_t> readers = readers_[block];
    if (!rules_.is_temporary(block) || writers_[block].size() > 1 || readers.empty() ||
        readers.size() > kMostReaders || *readers.begin() <= index ||
        !CanWaitUntil(*map, index, *readers.rbegin()) || !Pays(*map, readers)) {
      return false;
    }
    std::vector<Op> fused;
    for (const size_t reader : readers) {
      std::optional<Op> op = Fuse(*step.op, *steps_[reader].op,
                                  [&](const BlockImpl* other) { return other == block; });
      if (!op || CountRead(*op, block) > 0) return false;
      fused.push_back(*std::move(op));
    }
    auto op = fused.begin();
    for (const size_t reader : readers) {
      steps_[reader] = {{JoinedName(step.work.name, steps_[reader].work.name), {}},
                        std::move(*op++)};
    }
    for (const View& input : map->formula.inputs) {
      readers_[input.block].erase(index);
      readers_[input.block].insert(readers.begin(), readers.end());
    }
    return true;
  }

 private:
  static int64_t CountRead(const Op& op, const BlockImpl* block) {
    int64_t count = 0;
    VisitViews(op,
               [&](const View& view, Access) { count += view.block == block ? view.count() : 0; });
    return count;
  }

  bool CanWaitUntil(const Map& map, size_t index, size_t last) {
    const auto lies_between = [&](const std::set<size_t>& steps) {
      return steps.upper_bound(index) != steps.upper_bound(last);
    };
    return !lies_between(fences_) &&
           std::ranges::none_of(map.formula.inputs, [&](const View& input) {
             return lies_between(writers_[input.block]);
           });
  }

  bool Pays(const Map& map, const std::set<size_t>& readers) const {
    const View& made = map.outputs[0].view;
    int64_t elements_read = 0;
    for (const size_t reader : readers) {
      if (!rules_.IsFusable(steps_[reader])) return false;
      elements_read += CountRead(*steps_[reader].op, made.block);
    }
    if (readers.size() > 1 && elements_read <= made.count()) return true;

    int64_t loaded = 0;
    for (const View& input : map.formula.inputs) {
      const int64_t count = input.WithoutRepeats(/*kept_axis=*/-1).count();
      // Its readers walk memory in the order of what it makes.
      if (count == made.count() && input.strides != made.strides) return false;
      loaded += count * static_cast<int64_t>(SizeOf(input.dtype));
    }
    const int64_t stored = made.count() * static_cast<int64_t>(SizeOf(made.dtype));
    if (readers.size() > 1) return 2 * loaded <= stored && IsCheap(map.formula);
    const auto& reader = steps_[*readers.begin()].op->value;
    return loaded <= stored &&
           (std::holds_alternative<Reduce>(reader) || std::holds_alternative<Softmax>(reader));
  }

  std::vector<Step>& steps_;
  const FusionRules& rules_;
  std::unordered_map<const BlockImpl*, std::set<size_t>> readers_;
  std::unordered_map<const BlockImpl*, std::set<size_t>> writers_;
  std::set<size_t> fences_;
};

}  // namespace

std::vector<Step> InlineTemporaries(std::vector<Step> steps, const FusionRules& rules) {
  Inliner inliner(steps, rules);
  std::vector<Step> kept;
  kept.reserve(steps.size());
  // From the end, since a Map that is inlined hands its readers on to its own inputs.
  std::vector<bool> is_inlined(steps.size());
  for (size_t i = steps.size(); i-- > 0;) is_inlined[i] = inliner.TryInlining(i);
  for (size_t i = 0; i < steps.size(); ++i) {
    if (!is_inlined[i]) kept.push_back(std::move(steps[i]));
  }
  return kept;
}

}  // namespace cleat::internal
