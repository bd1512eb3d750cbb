#include "cleat/ops/sort.h"

#include <bit>

#include "ops/call.h"

namespace cleat::ops {

void Sort(const Target& target, const View& x, const SortOutputs& outputs,
          const SortOptions& options) {
  Call call(target, "Sort");
  const ir::View input = call.In("x", x);
  const int axis = ir::NormalizeAxis(call.name(), options.axis, x.rank());
  const View& any = outputs.indices.defined() ? outputs.indices : outputs.values;
  Shape shape = x.shape();
  if (Given(call.name(), "values", any).rank() == x.rank())
    shape[axis] = std::min(shape[axis], any.shape()[axis]);
  const Shape order = WithAxisLast(x.rank(), axis);
  const auto written = [&](std::string_view role, const View& view, DType type) {
    if (!view.defined()) return call.New(type, ToIr(any).Permuted(order).shape);
    return call.WrittenPackedAs(type, call.Out(role, view, shape).Permuted(order));
  };
  const DType type = ArithmeticFor(x.dtype());
  const ir::View indices = written("indices", outputs.indices, DType::kI64);
  const ir::View values = written("values", outputs.values, type);
  if (shape.count() == 0) return;
  call.Run({ir::Sort{call.name(), call.PackedAs(type, input.Permuted(order)), values, indices,
                     options.descends}});
  call.Finish();
}

void SearchSorted(const Target& target, const SearchInputs& inputs, const View& y,
                  bool counts_equal) {
  Call call(target, "SearchSorted");
  const ir::View sorted = call.In("sorted", inputs.sorted);
  const ir::View given = call.In("values", inputs.values);
  const ir::View values = given.rank() == 0 ? given.WithAxis(0) : given;
  const int last = values.rank() - 1;
  Shape rows = values.shape;
  rows[last] = sorted.rank() > 0 ? sorted.shape[sorted.rank() - 1] : 0;
  Require(sorted.rank() == 1 || sorted.shape == rows,
          "{}: `sorted` must be a vector, or differ from the values only in its last axis; got {} "
          "and {}",
          call.name(), sorted, given);
  const ir::View output = call.Out("y", y, given.shape);
  call.SearchSorted(sorted.BroadcastTo(call.name(), rows), values,
                    given.rank() == 0 ? output.WithAxis(0) : output, counts_equal);
}

// Settles one bit of each count at a time, from the highest.
void Call::SearchSorted(const ir::View& sorted, const ir::View& values, const ir::View& counts,
                        bool counts_equal) {
  const int last = values.rank() - 1;
  const int64_t length = sorted.shape[last];
  if (length == 0) return Fill(counts, 0);
  const ir::View known = New(DType::kI64, values.shape);
  const ir::View probes = New(DType::kI64, values.shape);
  const ir::View found = New(sorted.dtype, values.shape);
  const auto first_bit = static_cast<int64_t>(std::bit_floor<uint64_t>(length));
  Fill(known, 0);
  Fill(probes, first_bit - 1);
  for (int64_t bit = first_bit; bit > 0; bit /= 2) {
    Run({ir::Index{name_, std::nullopt, last, sorted, probes, found}});
    ir::Map map = NewMap(ArithmeticFor(CommonType(sorted.dtype, values.dtype)), values.shape);
    const Expr theirs = map.formula.Input(found);
    const Expr own = map.formula.Input(values);
    const auto precedes = [](Expr a, Expr b) {
      const Expr is_number = IsEqual(a, a);
      return Convert(Select(IsEqual(b, b), IsLess(a, b), is_number), DType::kI64);
    };
    const Expr passes = counts_equal ? 1 - precedes(own, theirs) : precedes(theirs, own);
    const Expr before = map.formula.Input(known, DType::kI64);
    const Expr count = before + IsLess(before, length - bit + 1) * passes * bit;
    map.Store(bit == 1 ? counts : known, count);
    if (bit > 1) map.Store(probes, Minimum(count + bit / 2, length) - 1);
    Run({std::move(map)});
  }
}

}  // namespace cleat::ops
