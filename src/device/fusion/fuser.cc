#include "device/fusion/fuser.h"

#include <algorithm>
#include <memory>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "device/fusion/inlining.h"
#include "device/fusion/seams.h"
#include "device/fusion/sharing.h"

namespace cleat::internal {
namespace {

// How many launches an op looks back over. It keeps the time linear in a sequence's length.
constexpr size_t kWindow = 64;
constexpr size_t kLargestBatch = 256;  // Likewise.
constexpr int64_t kFewestElementsToStayNear = 1 << 22;

// What will be one step.
struct Group {
  Group(Step given, const FusionRules& rules)
      : step(std::move(given)), touches(TouchesOf(step)), is_fusable(rules.IsFusable(step)) {}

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
  std::vector<Touch> touches;
  bool is_fusable;
  std::vector<Map> members = {};  // It, and those that have joined it, as parts of a MapBatch.
};

std::vector<Step> WithoutDeadSteps(std::vector<Step> steps, const FusionRules& rules) {
  std::unordered_set<const BlockImpl*> read_later;
  std::vector<Step> live;
  live.reserve(steps.size());
  for (; !steps.empty(); steps.pop_back()) {
    Step& step = steps.back();
    const std::vector<Touch> touches = TouchesOf(step);
    const auto matters = [&](const Touch& touch) {
      return touch.access == Access::kWrite &&
             (!rules.is_temporary(touch.block) || read_later.contains(touch.block));
    };
    if (step.op && !MayFault(*step.op) && std::ranges::none_of(touches, matters)) continue;
    for (const Touch& touch : touches) {
      if (touch.access == Access::kRead) read_later.insert(touch.block);
    }
    live.push_back(std::move(step));
  }
  std::ranges::reverse(live);
  return live;
}

class Fuser {
 public:
  Fuser(std::vector<Step> steps, const FusionRules& rules) : is_temporary_(rules.is_temporary) {
    std::vector<std::unique_ptr<Group>> all;
    for (Step& step : steps)
      CountReads(*all.emplace_back(std::make_unique<Group>(std::move(step), rules)), 1);
    for (std::unique_ptr<Group>& group : all) {
      groups_.push_back(std::move(group));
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
      if (group->members.size() > 1) {
        group->step.op = {MapBatch{NameOf(*group->step.op), std::move(group->members)}};
      }
      steps.push_back(std::move(group->step));
    }
    return steps;
  }

 private:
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

  // Going back past other kinds of op would lengthen the life of a temporary, or of much memory. So
  // only small results that are kept do that, as the casts of a model's weights are.
  bool JoinBatch(Group& group) {
    std::optional<Map> member = group.is_fusable ? AsBatchMember(*group.step.op) : std::nullopt;
    if (!member) return false;
    const bool goes_far = member->formula.domain.count() < kFewestElementsToStayNear &&
                          std::ranges::none_of(member->outputs, [&](const Map::Output& output) {
                            return is_temporary_(output.view.block);
                          });
    for (size_t i = groups_.size(); i-- > groups_.size() - std::min(groups_.size(), kWindow);) {
      Group& batch = *groups_[i];
      if (!(goes_far ? batch.is_fusable : batch.IsElementwise())) break;
      if (batch.Meets(group, /*only_conflicts=*/true)) break;
      if (batch.members.empty() || batch.members.size() == kLargestBatch ||
          !HaveOneFormula(batch.members[0], *member)) {
        continue;
      }
      batch.members.push_back(*std::move(member));
      batch.touches.insert(batch.touches.end(), group.touches.begin(), group.touches.end());
      batch.step.work.name = JoinedName(batch.step.work.name, group.step.work.name);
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
    first.step.work.name = JoinedName(first.step.work.name, second.step.work.name);
  }

  const IsPrivate& is_temporary_;
  std::vector<std::unique_ptr<Group>> groups_;
  std::unordered_map<const BlockImpl*, int> reads_;  // By every group, earlier or later.
};

}  // namespace

std::vector<Step> FuseSteps(std::span<const Step> steps, const Engine& engine,
                            const IsPrivate& is_temporary) {
  const FusionRules rules{engine, is_temporary};
  std::vector<Step> own;
  own.reserve(steps.size());
  for (const Step& step : steps)
    own.push_back(step.op ? Step{{step.work.name, {}}, step.op} : step);
  own = WithoutDeadSteps(SplitAtSeams(std::move(own), rules), rules);
  return ShareLaunches(Fuser(InlineTemporaries(std::move(own), rules), rules).TakeSteps(), rules);
}

}  // namespace cleat::internal
