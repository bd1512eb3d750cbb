// Reverse-mode differentiation of a formula, into more of the same formula.
#include <numbers>
#include <optional>
#include <vector>

#include "ir/formula.h"

namespace cleat::ops {
namespace {

using internal::Node;
using internal::NodeId;
using enum internal::Primitive;

// What operand number `which` of `y` receives of `dy`. Nothing where `y` is flat.
std::optional<Expr> PassBack(const Node& node, size_t which, Expr y, Expr dy) {
  const Expr a{y.formula, node.operands[0]};
  const Expr b{y.formula, node.operands[1]};
  const auto share_of_larger = [&](Expr own, Expr other) {
    return Select(IsLess(own, other), 0, Select(IsEqual(own, other), dy * 0.5, dy));
  };
  switch (node.primitive) {
    case kInput:
    case kScalar:
    case kPosition:
    case kUniform:
    case kAccumulator:
    case kFloor:
    case kBitwiseAnd:
    case kBitwiseOr:
    case kBitwiseXor:
    case kShiftLeft:
    case kShiftRight:
    case kLess:
    case kEqual:
      return std::nullopt;
    case kConvert:
      return IsFloating(node.via) ? std::optional(dy) : std::nullopt;
    case kNegate:
      return -dy;
    case kAbs:
      return dy * Sign(a);
    case kSqrt:
      return dy / (y + y);
    case kExp:
      return dy * y;
    case kExpm1:
      return dy * Exp(a);
    case kLog:
      return dy / a;
    case kLog1p:
      return dy / (1 + a);
    case kSin:
      return dy * Cos(a);
    case kCos:
      return dy * -Sin(a);
    case kTanh:
      return dy * (1 - y * y);
    case kErf:
      return dy * (2 * std::numbers::inv_sqrtpi * Exp(-(a * a)));
    case kErfc:
      return dy * (-2 * std::numbers::inv_sqrtpi * Exp(-(a * a)));
    case kNormalBelow:
      return dy * (std::numbers::inv_sqrtpi / std::numbers::sqrt2 * Exp(-0.5 * a * a));
    case kSigmoid:
      return dy * (y * (1 - y));
    case kAdd:
      return dy;
    case kSubtract:
      return which == 0 ? dy : -dy;
    case kMultiply:
      return dy * (which == 0 ? b : a);
    case kDivide:
      return which == 0 ? dy / b : -dy * (y / b);
    case kModulo:
      return which == 0 ? dy : dy * ((y - a) / b);
    case kPower:
      return which == 0 ? Select(b, dy * (b * Power(a, b - 1)), 0)
                        : Select(IsEqual(a, 0) * IsAtMost(0, b), 0, dy * (y * Log(a)));
    case kAtan2:
      return dy * ((which == 0 ? b : -a) / (a * a + b * b));
    case kCopySign:
      return which == 0 ? std::optional(dy * (Sign(a) * Sign(y))) : std::nullopt;
    case kMaximum:
      return which == 0 ? share_of_larger(a, b) : share_of_larger(b, a);
    case kMinimum:
      return which == 0 ? share_of_larger(b, a) : share_of_larger(a, b);
    case kSelect:
      if (which == 0) return std::nullopt;
      return which == 1 ? Select(a, dy, 0) : Select(a, 0, dy);
  }
  return std::nullopt;
}

}  // namespace

Expr Derivative(Expr y, Expr x, Expr dy) {
  internal::Require(y.formula != nullptr && x.formula == y.formula && dy.formula == y.formula,
                    "Derivative: operands must belong to one formula");
  internal::Require(IsFloating(x.type()), "Derivative: needs a floating-point x, got {}", x.type());
  const std::vector<Node> nodes = y.formula->nodes;  // A copy, since it grows.
  std::vector<bool> rests_on_x(nodes.size());
  rests_on_x[x.node] = true;
  for (size_t id = x.node; id <= y.node; ++id) {
    for (const NodeId source : nodes[id].sources()) {
      if (rests_on_x[source] && IsFloating(nodes[id].type)) rests_on_x[id] = true;
    }
  }

  std::vector<std::optional<Expr>> gradients(nodes.size());
  gradients[y.node] = dy;
  for (NodeId id = y.node; id > x.node; --id) {
    const std::span<const NodeId> sources = nodes[id].sources();
    for (size_t which = 0; gradients[id] && which < sources.size(); ++which) {
      if (!rests_on_x[sources[which]]) continue;
      const std::optional<Expr> share = PassBack(nodes[id], which, {y.formula, id}, *gradients[id]);
      std::optional<Expr>& sum = gradients[sources[which]];
      if (share) sum = sum ? *sum + *share : *share;
    }
  }
  return gradients[x.node] ? *gradients[x.node] : x.Constant(0);
}

}  // namespace cleat::ops
