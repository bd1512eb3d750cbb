#include "device/fusion/rules.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.h"

namespace cleat::internal {

bool FusionRules::IsFusable(const Step& step) const {
  if (!step.op) return false;
  bool stays = true;
  VisitViews(*step.op, [&](const View& view, Access) { stays &= engine.ComputesOn(*view.block); });
  return stays;
}

std::optional<Map> FusionRules::PlainMapOf(const Step& step) const {
  std::optional<Map> map = IsFusable(step) ? AsPlainMap(*step.op) : std::nullopt;
  return map && map->formula.domain.count() > 0 ? map : std::nullopt;
}

std::string JoinedName(std::string_view first, std::string_view second) {
  std::vector<std::string> names;
  for (const std::string_view list : {first, second}) {
    for (size_t begin = 0, end = 0; begin < list.size(); begin = end + 1) {
      end = std::min(list.find('+', begin), list.size());
      AddToShortList(names, std::string(list.substr(begin, end - begin)));
    }
  }
  return fmt::to_string(fmt::join(names, "+"));
}

}  // namespace cleat::internal
