#include "opencl/gemm/early_rounding.h"

#include <algorithm>

namespace cleat::internal::opencl {
namespace {

// The uses of a node that see more of it than a half holds.
struct ExactUses {
  ExactUses(const Map& map, NodeId used, DType half) {
    for (const auto& [view, node] : map.outputs) is_stored |= node == used && view.dtype != half;
    for (size_t id = used; id < map.formula.nodes.size(); ++id) {
      const Node& node = map.formula.nodes[id];
      const bool rounds = node.primitive == Primitive::kConvert && node.via == half;
      if (!rounds && std::ranges::count(node.sources(), used) > 0)
        nodes.push_back(static_cast<NodeId>(id));
    }
  }

  bool empty() const { return nodes.empty() && !is_stored; }

  std::vector<NodeId> nodes;
  bool is_stored = false;
};

bool ValueVariesByRow(const Formula& formula, NodeId last) {
  std::vector<bool> varies;
  for (const Node& node : std::span(formula.nodes).first(last + 1)) {
    if (node.primitive == Primitive::kInput) {
      varies.push_back(VariesByRow(formula.inputs[node.operands[0]]));
    } else if (node.sources().empty()) {
      varies.push_back(node.primitive != Primitive::kScalar);
    } else {
      varies.push_back(std::ranges::any_of(node.sources(), [&](NodeId id) { return varies[id]; }));
    }
  }
  return varies.back();
}

size_t UseCount(const Map& map, NodeId used) {
  size_t count = std::ranges::count(map.outputs, used, &Map::Output::node);
  for (const Node& node : map.formula.nodes) count += std::ranges::count(node.sources(), used);
  return count;
}

}  // namespace

bool VariesByRow(const View& operand) {
  return std::any_of(operand.strides.begin() + 1, operand.strides.end() - 1,
                     [](int64_t stride) { return stride != 0; });
}

std::optional<EarlyRounding> FindEarlyRounding(const Map& epilogue, DType half) {
  const std::vector<Node>& nodes = epilogue.formula.nodes;
  const auto product = static_cast<NodeId>(
      std::ranges::find(nodes, Primitive::kAccumulator, &Node::primitive) - nodes.begin());
  if (SizeOf(half) != 2 || product == nodes.size() || nodes[product].type != DType::kF32)
    return std::nullopt;
  const ExactUses uses(epilogue, product, half);
  if (uses.empty()) return EarlyRounding{std::nullopt, product};
  if (uses.nodes.empty() || UseCount(epilogue, product) > 1) return std::nullopt;

  const NodeId sum = uses.nodes[0];
  if (nodes[sum].primitive != Primitive::kAdd || !ExactUses(epilogue, sum, half).empty())
    return std::nullopt;
  const NodeId bias = nodes[sum].operands[nodes[sum].operands[0] == product ? 1 : 0];
  if (ValueVariesByRow(epilogue.formula, bias)) return std::nullopt;
  return EarlyRounding{bias, sum};
}

void SkipToRounded(Map& epilogue, const EarlyRounding& rounding) {
  const Node accumulator{Primitive::kAccumulator, DType::kF32};
  for (Node& node : epilogue.formula.nodes) {
    const bool rounds_it =
        node.primitive == Primitive::kConvert && node.operands[0] == rounding.rounded;
    if (rounds_it && node.type == accumulator.type) node = accumulator;
  }
  epilogue.formula.nodes[rounding.rounded] = accumulator;
}

}  // namespace cleat::internal::opencl
