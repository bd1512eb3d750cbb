#include "ir/op.h"

namespace cleat::internal {

void VisitViews(Op& op, const ViewVisitor& visit) {
  std::visit([&](auto& value) { value.Visit(visit); }, op.value);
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
  std::visit([](const auto& value) { value.Validate(); }, op.value);
}

Footprint FootprintOf(const Op& op) {
  Footprint footprint;
  VisitViews(op, [&](const View& view, Access access) {
    const auto [begin, end] = view.ByteRange();
    footprint.Add(*view.block, access, begin, end);
  });
  return footprint;
}

bool MayFault(const Op& op) {
  return std::visit(
      [](const auto& value) {
        if constexpr (requires { value.may_fault(); }) return value.may_fault();
        return false;
      },
      op.value);
}

int64_t MultiplyAddsOf(const Op& op) {
  return std::visit(
      [](const auto& value) -> int64_t {
        if constexpr (requires { value.multiply_adds(); }) return value.multiply_adds();
        return 0;
      },
      op.value);
}

std::optional<Map>* EpilogueOf(Op& op) {
  return std::visit(
      [](auto& value) -> std::optional<Map>* {
        if constexpr (requires { value.epilogue; }) return &value.epilogue;
        return nullptr;
      },
      op.value);
}

}  // namespace cleat::internal
