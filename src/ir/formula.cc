#include "ir/formula.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace cleat::internal {

void RequireLoadable(std::string_view op, DType storage, DType type) {
  Require(type == ArithmeticFor(type) && (IsFloating(type) || !IsFloating(storage)),
          "{}: a formula computes in f32, f64 or, for integers, i64; got {} for {}", op, type,
          storage);
}

Formula::Formula(std::string_view op_name, DType arithmetic_type, const Shape& shape)
    : name(op_name), arithmetic(arithmetic_type), domain(shape) {
  nodes.reserve(8);
  inputs.reserve(2);
}

Expr Formula::Input(const View& view, DType type) {
  inputs.push_back(view.BroadcastTo(name, domain));
  return Append({Primitive::kInput, type, {static_cast<NodeId>(inputs.size() - 1)}});
}

Expr Formula::Constant(Scalar value, DType type) {
  scalars.push_back(value);
  return Append({Primitive::kScalar, type, {static_cast<NodeId>(scalars.size() - 1)}});
}

Expr Formula::Uniform(DType type) {
  return Append({Primitive::kUniform, type, {static_cast<NodeId>(uniforms++)}});
}

Expr Formula::Append(const Node& node) {
  Require(InfoOf(node.primitive).Accepts(node.type), "{}: needs {}", name,
          IsFloating(node.type) ? "integers, got floats" : "a floating-point type, got integers");
  Require(nodes.size() < std::numeric_limits<NodeId>::max(), "{}: the formula is too long", name);
  nodes.push_back(node);
  return {this, static_cast<NodeId>(nodes.size() - 1)};
}

Formula Formula::Permuted(const Shape& order) const {
  Formula result = *this;
  for (View& input : result.inputs) input = input.Permuted(order);
  for (int axis = 0; axis < order.rank(); ++axis) {
    result.domain[axis] = domain[static_cast<int>(order[axis])];
  }
  return result;
}

bool Formula::Has(Primitive primitive) const {
  return std::any_of(nodes.begin(), nodes.end(),
                     [&](const Node& node) { return node.primitive == primitive; });
}

void Formula::Prune(std::span<NodeId* const> roots) {
  std::vector<bool> is_used(nodes.size());
  for (const NodeId* root : roots) is_used[*root] = true;
  for (size_t id = nodes.size(); id-- > 0;) {
    if (!is_used[id]) continue;
    for (const NodeId source : nodes[id].sources()) is_used[source] = true;
  }

  const std::vector<Node> old_nodes = std::exchange(nodes, {});
  const std::vector<View> old_inputs = std::exchange(inputs, {});
  const std::vector<Scalar> old_scalars = std::exchange(scalars, {});
  std::vector<NodeId> new_ids(old_nodes.size());
  for (size_t id = 0; id < old_nodes.size(); ++id) {
    if (!is_used[id]) continue;
    Node node = old_nodes[id];
    if (node.primitive == Primitive::kInput) {
      new_ids[id] = Input(old_inputs[node.operands[0]], node.type).node;
    } else if (node.primitive == Primitive::kScalar) {
      new_ids[id] = Constant(old_scalars[node.operands[0]], node.type).node;
    } else {
      for (size_t i = 0; i < node.sources().size(); ++i) {
        node.operands[i] = new_ids[node.operands[i]];
      }
      new_ids[id] = Append(node).node;
    }
  }
  for (NodeId* root : roots) *root = new_ids[*root];
}

}  // namespace cleat::internal
