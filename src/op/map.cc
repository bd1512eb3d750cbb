#include <algorithm>
#include <array>
#include <numeric>

#include "base/inline_vector.h"
#include "op/op.h"

namespace cleat::internal {

void Visit(const Map& op, const ViewVisitor& visit) {
  for (const View& input : op.formula.inputs) visit(input, Access::kRead);
  for (const Map::Output& output : op.outputs) visit(output.view, Access::kWrite);
}

void ValidateRules(const Map& op) {
  const Formula& formula = op.formula;
  for (const Map::Output& output : op.outputs) {
    Require(output.view.shape == formula.domain, "{}: the output must have shape {}, got {}",
            formula.name, formula.domain, output.view.shape);
    for (const View& input : formula.inputs) {
      if (!AreIdentical(output.view, input)) RequireApart(formula.name, output.view, input);
    }
    for (const Map::Output& other : op.outputs) {
      if (&other != &output) RequireApart(formula.name, output.view, other.view);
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
  InlineVector<View*, 8> views;
  for (Map::Output& output : map.outputs) views.push_back(&output.view);
  for (View& input : map.formula.inputs) views.push_back(&input);

  const View& lead = *views[0];
  const int rank = lead.rank();
  // Random numbers belong to positions, so those keep their order.
  if (map.formula.uniforms == 0 && !lead.IsPacked()) {
    std::array<int64_t, Shape::kMaxRank> axes{};
    std::iota(axes.begin(), axes.end(), 0);
    std::stable_sort(axes.begin(), axes.begin() + rank, [&](int64_t a, int64_t b) {
      return lead.strides[static_cast<int>(a)] > lead.strides[static_cast<int>(b)];
    });
    const Shape order(std::span(axes.data(), rank));
    for (View* view : views) *view = view->Permuted(order);
  }
  MergeAxes(views, 0, rank);
  map.formula.domain = lead.shape;
}

}  // namespace cleat::internal
