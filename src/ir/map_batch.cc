#include <algorithm>

#include "ir/op.h"

namespace cleat::internal {

void Visit(MapBatch& op, const ViewVisitor& visit) {
  for (Map& map : op.maps) Visit(map, visit);
}

void ValidateRules(const MapBatch& op) {
  for (const Map& map : op.maps) ValidateRules(map);
}

bool HaveOneFormula(const Map& a, const Map& b) {
  const auto stored = [](const Map::Output& output) {
    return std::pair(output.node, output.view.dtype);
  };
  return std::ranges::equal(a.formula.nodes, b.formula.nodes, {}, &Node::Code, &Node::Code) &&
         std::ranges::equal(a.formula.inputs, b.formula.inputs, {}, &View::dtype, &View::dtype) &&
         std::ranges::equal(a.outputs, b.outputs, {}, stored, stored);
}

}  // namespace cleat::internal
