#include "ir/map_batch.h"

#include <algorithm>

namespace cleat::internal {

void MapBatch::Visit(const ViewVisitor& visit) {
  for (Map& map : maps) map.Visit(visit);
}

void MapBatch::Validate() const {
  for (const Map& map : maps) map.Validate();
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
