#include "ir/reduce.h"

#include <algorithm>
#include <cmath>

namespace cleat::internal {

int64_t Reduce::length() const {
  int64_t product = 1;
  for (int axis = output.rank(); axis < formula.domain.rank(); ++axis) {
    product *= formula.domain[axis];
  }
  return product;
}

View Reduce::OutputOverDomain() const {
  View view = output;
  view.shape = formula.domain;
  while (view.strides.rank() < view.rank()) view.strides.push_back(0);
  return view;
}

void Reduce::Visit(const ViewVisitor& visit) {
  for (View& input : formula.inputs) visit(input, Access::kRead);
  visit(output, Access::kWrite);
}

void Reduce::Validate() const {
  Require(output.rank() <= formula.domain.rank() &&
              std::equal(output.shape.begin(), output.shape.end(), formula.domain.begin()),
          "{}: the output's shape {} must begin {}", formula.name, output.shape, formula.domain);
  Require(kind == Reduce::Kind::kSum || length() > 0,
          "{}: an empty axis has no largest or smallest element", formula.name);
  Require(!gives_index() || output.dtype == DType::kI64,
          "{}: indices are i64, but the output is {}", formula.name, output.dtype);
  for (const View& input : formula.inputs) RequireApart(formula.name, output, input);
}

Map EmptyReduction(const Reduce& reduce) {
  Map map{Formula(reduce.formula.name, DType::kF32, reduce.output.shape)};
  map.Store(reduce.output, map.formula.Constant(reduce.divisor == 0 ? NAN : 0));
  return map;
}

void SimplifyAxes(Reduce& reduce) {
  View output = reduce.OutputOverDomain();
  const int kept = reduce.output.rank();
  std::vector<View*> views = {&output};
  for (View& input : reduce.formula.inputs) views.push_back(&input);
  // A side with no axes gets one, so it comes second, when merging has made room.
  const bool reduces_any = kept < output.rank();
  if (reduces_any) MergeAxes(views, kept, output.rank());
  const int merged = MergeAxes(views, 0, kept);
  if (!reduces_any) MergeAxes(views, merged, merged);

  reduce.formula.domain = output.shape;
  reduce.output.shape = Shape(std::span(output.shape.begin(), merged));
  reduce.output.strides = Strides(std::span(output.strides.begin(), merged));
}

bool ReadsAcrossOutputs(Reduce reduce) {
  if (reduce.across) return *reduce.across;
  SimplifyAxes(reduce);
  const int last_kept = reduce.output.rank() - 1;
  int votes = 0;
  for (const View& input : reduce.formula.inputs) {
    if (input.strides[last_kept] == 1) ++votes;
    if (input.strides[input.rank() - 1] == 1) --votes;
  }
  return votes > 0;
}

Shape AxesInReadingOrder(const Reduce& reduce, bool across) {
  const int rank = reduce.formula.domain.rank();
  const int shift = across ? reduce.output.rank() : 0;
  Shape order;
  for (int axis = 0; axis < rank; ++axis) order.push_back((axis + shift) % rank);
  return order;
}

}  // namespace cleat::internal
