#include "device/fusion/sharing.h"

#include <algorithm>

#include "device/fusion/touch.h"

namespace cleat::internal {
namespace {

constexpr size_t kMostStepsBack = 8;

bool Conflict(const Step& a, const Step& b) {
  return Meet(TouchesOf(a), TouchesOf(b), /*only_conflicts=*/true);
}

template <typename Kind>
Kind* KindIn(Step& step, const FusionRules& rules) {
  return step.op && std::holds_alternative<Kind>(step.op->value) && rules.IsFusable(step)
             ? &std::get<Kind>(step.op->value)
             : nullptr;
}

// Returns whether an earlier step now does this one too.
bool JoinGemms(Step& step, std::vector<Step>& earlier, const FusionRules& rules) {
  const Gemm* gemm = KindIn<Gemm>(step, rules);
  if (gemm == nullptr || !GemmBatch::Suits(*gemm)) return false;
  for (size_t i = earlier.size();
       i-- > earlier.size() - std::min(earlier.size(), kMostStepsBack);) {
    Step& host = earlier[i];
    if (!rules.IsFusable(host) || Conflict(host, step)) return false;
    const Gemm* first = KindIn<Gemm>(host, rules);
    if (first != nullptr && GemmBatch::Suits(*first) && GemmBatch::AreSiblings(*first, *gemm)) {
      host.op = {GemmBatch{first->name, {*first}}};
    }
    GemmBatch* batch = KindIn<GemmBatch>(host, rules);
    if (batch == nullptr || batch->gemms.size() == GemmBatch::kMostMembers ||
        !GemmBatch::AreSiblings(batch->gemms[0], *gemm))
      continue;
    batch->gemms.push_back(*gemm);
    host.work.name = JoinedName(host.work.name, step.work.name);
    return true;
  }
  return false;
}

std::optional<Map> SmallMapOf(const Step& step, const FusionRules& rules) {
  std::optional<Map> map = rules.PlainMapOf(step);
  if (!map || map->formula.IsPositional() ||
      map->formula.domain.count() > MapBundle::kMostElementsEach)
    return std::nullopt;
  return KeepsBits(*step.op) ? MovingBits(*map) : map;
}

bool JoinMaps(const Step& step, Step& last, const FusionRules& rules) {
  std::optional<Map> map = SmallMapOf(step, rules);
  if (!map || !last.op || Conflict(last, step)) return false;
  if (std::optional<Map> first = SmallMapOf(last, rules))
    last.op = {MapBundle{first->formula.name, {*first}}};
  MapBundle* bundle = KindIn<MapBundle>(last, rules);
  if (bundle == nullptr || bundle->maps.size() == MapBundle::kMostMembers) return false;
  bundle->maps.push_back(*std::move(map));
  last.work.name = JoinedName(last.work.name, step.work.name);
  return true;
}

}  // namespace

std::vector<Step> ShareLaunches(std::vector<Step> steps, const FusionRules& rules) {
  if (rules.engine.is_host()) return steps;
  std::vector<Step> batched;
  for (Step& step : steps) {
    if (!JoinGemms(step, batched, rules)) batched.push_back(std::move(step));
  }
  steps.clear();
  for (Step& step : batched) {
    if (steps.empty() || !JoinMaps(step, steps.back(), rules)) steps.push_back(std::move(step));
  }
  return steps;
}

}  // namespace cleat::internal
