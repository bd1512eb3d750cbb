#include "ir/op.h"

namespace cleat::internal {

void VisitViews(Op& op, const ViewVisitor& visit) {
  std::visit([&](auto& value) { Visit(value, visit); }, op.value);
}

std::string_view NameOf(const Op& op) {
  return std::visit(
      [](const auto& value) {
        if constexpr (requires { value.map; }) {
          return value.map.formula.name;
        } else if constexpr (requires { value.formula; }) {
          return value.formula.name;
        } else {
          return value.name;
        }
      },
      op.value);
}

std::string_view KindOf(const Op& op) {
  return std::visit([](const auto& value) { return value.kKind; }, op.value);
}

void Validate(const Op& op) {
  const std::string_view name = NameOf(op);
  VisitViews(op, [&](const View& view, Access access) {
    RequireInBounds(name, view);
    Require(access == Access::kRead || IsWritable(view),
            "{}: elements of an output must not overlap, got {} with strides {}", name, view,
            view.strides);
  });
  std::visit([](const auto& value) { ValidateRules(value); }, op.value);
}

Footprint FootprintOf(const Op& op) {
  Footprint footprint;
  VisitViews(op, [&](const View& view, Access access) { footprint.Add(*view.block, access); });
  return footprint;
}

void RequireApart(std::string_view op, const View& output, const View& other) {
  Require(!MayOverlap(output, other),
          "{}: the output {} at element {} overlaps the addresses of the operand {} at element {}",
          op, output, output.offset, other, other.offset);
}

}  // namespace cleat::internal
