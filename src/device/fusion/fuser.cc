#include "device/fusion/fuser.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <memory>
#include <unordered_map>
#include <utility>

#include "base/text.h"

namespace cleat::internal {
namespace {

// How many launches an op looks back over. It keeps the time linear in a sequence's length.
constexpr size_t kWindow = 64;
constexpr size_t kLargestBatch = 256;  // Likewise.

// What will be one step.
struct Group {
  explicit Group(const Step& recorded)
      : step{{recorded.work.name, {}}, recorded.op}, touches(TouchesOf(recorded)) {
    names.push_back(recorded.work.name);
    if (!step.op) step = recorded;
  }

  bool Meets(const Group& other, bool only_conflicts) const {
    return Meet(touches, other.touches, only_conflicts);
  }

  bool IsElementwise() const {
    return is_fusable && (std::holds_alternative<Map>(step.op->value) ||
                          std::holds_alternative<Copy>(step.op->value));
  }

  bool IsOneElement() const {
    const Map* map = step.op ? std::get_if<Map>(&step.op->value) : nullptr;
    return map != nullptr && map->formula.domain.count() == 1;
  }

  int ReadsOf(const BlockImpl* block) const {
    return static_cast<int>(std::count_if(touches.begin(), touches.end(), [&](const Touch& touch) {
      return touch.block == block && touch.access == Access::kRead;
    }));
  }

  Step step;
  std::vector<std::string> names;  // Of the recorded steps, without repeats.
  std::vector<Touch> touches;
  bool is_fusable = false;
  std::vector<Map> members = {};  // It, and those that have joined it, as parts of a MapBatch.
};

class Fuser {
 public:
  Fuser(std::span<const Step> steps, const Engine& engine, const IsPrivate& is_temporary)
      : is_temporary_(is_temporary) {
    // From the end, so that it is known who reads a result.
    std::vector<std::unique_ptr<Group>> live;
    for (size_t i = steps.size(); i-- > 0;) {
      auto group = std::make_unique<Group>(steps[i]);
      if (IsDead(*group)) continue;
      group->is_fusable =
          group->step.op &&
          std::all_of(group->touches.begin(), group->touches.end(),
                      [&](const Touch& touch) { return engine.ComputesOn(*touch.block); });
      CountReads(*group, 1);
      live.push_back(std::move(group));
    }
    for (; !live.empty(); live.pop_back()) {
      groups_.push_back(std::move(live.back()));
      for (std::optional<size_t> at = groups_.size() - 1; at;) at = FuseWithEarlier(*at);
    }
    for (std::unique_ptr<Group>& group : std::exchange(groups_, {})) {
      if (!JoinBatch(*group)) groups_.push_back(std::move(group));
    }
  }

  std::vector<Step> TakeSteps() {
    std::vector<Step> steps;
    steps.reserve(groups_.size());
    for (const std::unique_ptr<Group>& group : groups_) {
      group->step.work.name = fmt::to_string(fmt::join(group->names, "+"));
      if (group->members.size() > 1) {
        group->step.op = {MapBatch{NameOf(*group->step.op), std::move(group->members)}};
      }
      steps.push_back(std::move(group->step));
    }
    return steps;
  }

 private:
  bool IsDead(const Group& group) {
    return group.step.op && !MayFault(*group.step.op) &&
           std::all_of(group.touches.begin(), group.touches.end(), [&](const Touch& touch) {
             return touch.access == Access::kRead ||
                    (is_temporary_(touch.block) && reads_[touch.block] == 0);
           });
  }

  void CountReads(const Group& group, int change) {
    for (const Touch& touch : group.touches) {
      if (touch.access == Access::kRead) reads_[touch.block] += change;
    }
  }

  bool CanCross(const Group& group, size_t begin, size_t end) const {
    return std::none_of(groups_.begin() + begin, groups_.begin() + end, [&](const auto& other) {
      return group.Meets(*other, /*only_conflicts=*/true);
    });
  }

  // Returns where the fused group is, if there is one.
  std::optional<size_t> FuseWithEarlier(size_t late) {
    Group& second = *groups_[late];
    if (!second.is_fusable) return std::nullopt;
    for (size_t early = late; early-- > late - std::min(late, kWindow);) {
      Group& first = *groups_[early];
      if (first.step.is_fence) break;
      if (!first.is_fusable || !(first.Meets(second, /*only_conflicts=*/false) ||
                                 (first.IsOneElement() && second.IsOneElement()))) {
        continue;
      }
      const bool sinks = CanCross(first, early + 1, late);
      if (!sinks && !CanCross(second, early + 1, late)) continue;
      std::optional<Op> fused = Fuse(*first.step.op, *second.step.op, [&](const BlockImpl* block) {
        return is_temporary_(block) &&
               reads_[block] == first.ReadsOf(block) + second.ReadsOf(block);
      });
      if (!fused) continue;

      Absorb(first, second, *std::move(fused));
      if (sinks) std::swap(groups_[early], groups_[late]);
      groups_.erase(groups_.begin() + (sinks ? early : late));
      return sinks ? late - 1 : early;
    }
    return std::nullopt;
  }

  // Going no further back keeps the lives of temporaries short.
  bool JoinBatch(Group& group) {
    std::optional<Map> member = group.is_fusable ? AsBatchMember(*group.step.op) : std::nullopt;
    if (!member) return false;
    for (size_t i = groups_.size(); i-- > groups_.size() - std::min(groups_.size(), kWindow);) {
      Group& batch = *groups_[i];
      if (!batch.IsElementwise() || batch.Meets(group, /*only_conflicts=*/true)) break;
      if (batch.members.empty() || batch.members.size() == kLargestBatch ||
          !HaveOneFormula(batch.members[0], *member)) {
        continue;
      }
      batch.members.push_back(*std::move(member));
      batch.touches.insert(batch.touches.end(), group.touches.begin(), group.touches.end());
      for (const std::string& name : group.names) AddToShortList(batch.names, name);
      return true;
    }
    group.members.push_back(*std::move(member));
    return false;
  }

  void Absorb(Group& first, const Group& second, Op fused) {
    CountReads(first, -1);
    CountReads(second, -1);
    first.step.op = std::move(fused);
    first.touches = TouchesOf(first.step);
    CountReads(first, 1);
    for (const std::string& name : second.names) AddToShortList(first.names, name);
  }

  const IsPrivate& is_temporary_;
  std::vector<std::unique_ptr<Group>> groups_;
  std::unordered_map<const BlockImpl*, int> reads_;  // By every group, earlier or later.
};

}  // namespace

std::vector<Step> FuseSteps(std::span<const Step> steps, const Engine& engine,
                            const IsPrivate& is_temporary) {
  return Fuser(steps, engine, is_temporary).TakeSteps();
}

}  // namespace cleat::internal
