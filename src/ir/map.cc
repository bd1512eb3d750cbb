#include "ir/map.h"

#include <absl/container/inlined_vector.h>

namespace cleat::internal {
namespace {

template <typename Leaf>
void ReplaceAccumulator(Formula& formula, Primitive kind, std::vector<Leaf>& leaves,
                        const Leaf& leaf) {
  for (Node& node : formula.nodes) {
    if (node.primitive != Primitive::kAccumulator) continue;
    node = {kind, node.type, {static_cast<NodeId>(leaves.size())}};
    leaves.push_back(leaf);
  }
}

}  // namespace

void Map::Visit(const ViewVisitor& visit) {
  for (View& input : formula.inputs) visit(input, Access::kRead);
  for (Map::Output& output : outputs) visit(output.view, Access::kWrite);
}

void Map::Validate() const {
  for (const Map::Output& output : outputs) {
    Require(output.view.shape == formula.domain, "{}: the output must have shape {}, got {}",
            formula.name, formula.domain, output.view.shape);
    for (const View& input : formula.inputs) {
      if (!AreIdentical(output.view, input) && Overlap(output.view, input))
        RequireApart(formula.name, output.view, input);
    }
    for (const Map::Output& other : outputs) {
      if (&other != &output && Overlap(output.view, other.view))
        RequireApart(formula.name, output.view, other.view);
    }
  }
}

DType ConversionArithmetic(DType destination, DType source) {
  // Integers go straight to the destination's float type, so that they are rounded only once.
  return ArithmeticFor(IsFloating(source) ? source : destination);
}

Map ConversionMap(std::string_view name, const View& destination, const View& source) {
  Map map{Formula(name, ConversionArithmetic(destination.dtype, source.dtype), destination.shape)};
  map.Store(destination, map.formula.Input(source));
  return map;
}

void SimplifyAxes(Map& map) {
  absl::InlinedVector<View*, 8> views;
  for (Map::Output& output : map.outputs) views.push_back(&output.view);
  for (View& input : map.formula.inputs) views.push_back(&input);

  if (!map.formula.IsPositional()) SortAxes(views);
  MergeAxes(views, 0, map.formula.domain.rank());
  map.formula.domain = views[0]->shape;
}

Map StoringAccumulator(std::string_view name, DType arithmetic, const View& result) {
  Map map{Formula(name, arithmetic, result.shape)};
  map.Store(result, map.formula.Append({Primitive::kAccumulator, arithmetic}));
  return map;
}

Map ReadingAccumulator(Map map, const View& product) {
  ReplaceAccumulator(map.formula, Primitive::kInput, map.formula.inputs, product);
  return map;
}

Map WithZeroAccumulator(Map map) {
  ReplaceAccumulator(map.formula, Primitive::kScalar, map.formula.scalars, Scalar(0));
  return map;
}

bool Map::HasUnusedNodes() const {
  absl::InlinedVector<bool, 64> is_used(formula.nodes.size());
  for (const Output& output : outputs) is_used[output.node] = true;
  for (const Node& node : formula.nodes) {
    for (const NodeId source : node.sources()) is_used[source] = true;
  }
  return std::ranges::find(is_used, false) != is_used.end();
}

void Map::Prune() {
  absl::InlinedVector<NodeId*, 8> roots;
  for (Output& output : outputs) roots.push_back(&output.node);
  formula.Prune(roots);
}

}  // namespace cleat::internal
