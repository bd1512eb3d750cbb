#include "op/op.h"

#include "base/text.h"

namespace cleat::internal {

void VisitViews(const Op& op, const ViewVisitor& visit) {
  std::visit([&](const auto& value) { Visit(value, visit); }, op.value);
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
  VisitViews(op, [name = NameOf(op)](const View& view, Access access) {
    RequireInBounds(name, view);
    if (access == Access::kWrite) RequireWritable(name, view);
  });
  std::visit([](const auto& value) { ValidateRules(value); }, op.value);
}

Footprint FootprintOf(const Op& op) {
  Footprint footprint;
  VisitViews(op, [&](const View& view, Access access) { footprint.Add(*view.block, access); });
  return footprint;
}

std::string ToString(const Op& op) {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  VisitViews(op, [&](const View& view, Access access) {
    (access == Access::kRead ? inputs : outputs).push_back(ToString(view));
  });
  return fmt::format("{}: {} {}{}-> {}", NameOf(op), KindOf(op), Join(inputs, ", "),
                     inputs.empty() ? "" : " ", Join(outputs, ", "));
}

void RequireApart(std::string_view op, const View& output, const View& other) {
  Require(!MayOverlap(output, other),
          "{}: the output {} at element {} overlaps the operand {} at element {}", op, output,
          output.offset, other, other.offset);
}

}  // namespace cleat::internal
