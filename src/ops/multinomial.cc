#include <bit>
#include <cmath>

#include "cleat/ops/random.h"
#include "ops/call.h"

namespace cleat::ops {
namespace {

// Each row's largest weight. A row that is no distribution is reported.
ir::View CheckedLargest(Call& call, const ir::View& weights) {
  const DType type = ArithmeticFor(weights.dtype);
  const ir::View largest = call.New(type, {weights.shape[0], 1});
  ir::Formula formula(call.name(), type, weights.shape);
  const Expr weight = formula.Input(weights);
  call.Reduce(ir::Reduce::Kind::kMax, Select(IsAtMost(0, weight), weight, INFINITY), largest);
  const ir::View flaws = call.New(DType::kI32, largest.shape);
  ir::Map map = call.NewMap(type, largest.shape);
  const Expr value = map.formula.Input(largest);
  const Expr is_zero = IsEqual(value, 0);
  map.Store(flaws, is_zero + IsEqual(value, INFINITY));
  call.Run({std::move(map)});
  call.CheckIndices(flaws, 1, ir::Fault::kWeights);
  return largest;
}

// The classes race: each takes an exponential time over its weight, and the first to arrive are
// drawn.
void DrawDistinct(Call& call, const ir::View& weights, const ir::View& y) {
  const DType type = ArithmeticFor(weights.dtype);
  const ir::View times = call.New(type, weights.shape);
  ir::Map map = call.NewMap(type, weights.shape);
  // With 24 bits, one of very many classes would too often take no time.
  const Expr uniform = Convert(RandomBits(map.formula), DType::kI64, type) * 0x1p-63;
  const Expr time = Log(-Log1p(-Minimum(Maximum(uniform, 0x1p-64), 1 - 0x1p-24)));
  map.Store(times, time - Log(map.formula.Input(weights)));
  call.RunFormula(std::move(map));
  if (y.shape[1] > 1) {
    return call.Run({ir::Sort{call.name(), times, call.New(type, y.shape),
                              call.WrittenPackedAs(DType::kI64, y)}});
  }
  ir::Formula formula(call.name(), type, weights.shape);
  call.Reduce(ir::Reduce::Kind::kArgMin, formula.Input(times), y);
}

// As whole numbers, the weights add up exactly, so a class of no weight has no share of the range.
void DrawWithRepeats(Call& call, const ir::View& weights, const ir::View& largest,
                     const ir::View& y) {
  const int64_t classes = weights.shape[1];
  const ir::View totals = call.New(DType::kI64, weights.shape);
  ir::Map scaling = call.NewMap(largest.dtype, weights.shape);
  const Expr weight = scaling.formula.Input(weights);
  scaling.Store(totals,
                weight / scaling.formula.Input(largest) *
                    std::ldexp(1.0, 52 - static_cast<int>(std::bit_width<uint64_t>(classes))));
  call.Run({std::move(scaling)});
  call.Run({ir::Scan{call.name(), ir::Combination::kSum, totals.WithAxis(2), totals.WithAxis(2)}});
  const ir::View points = call.New(DType::kI64, y.shape);
  ir::Map drawing = call.NewMap(DType::kI64, y.shape);
  const Expr bits = RandomBits(drawing.formula);
  drawing.Store(points,
                Modulo(bits, drawing.formula.Input(totals.Sliced(1, classes - 1, classes))));
  call.RunFormula(std::move(drawing));
  call.SearchSorted(totals.Sliced(1, 0, classes - 1), points, y, /*counts_equal=*/true);
}

}  // namespace

void Multinomial(const Target& target, const View& weights, const View& y, bool replaces) {
  Call call(target, "Multinomial");
  const ir::View input = call.FloatsIn("weights", weights, weights.shape());
  Require(input.rank() == 2 && y.rank() == 2 && input.shape[1] > 0,
          "{}: needs weights[rows, classes] with a class, and y[rows, samples]; got {} and {}",
          call.name(), input.shape, y.shape());
  const ir::View output = call.Out("y", y, {input.shape[0], y.shape()[1]});
  Require(replaces || output.shape[1] <= input.shape[1],
          "{}: cannot draw {} different classes out of {}", call.name(), output.shape[1],
          input.shape[1]);
  if (output.count() == 0) return;
  const ir::View largest = CheckedLargest(call, input);
  if (replaces && output.shape[1] > 1) {
    DrawWithRepeats(call, input, largest, output);
  } else {
    DrawDistinct(call, input, output);
  }
  call.Finish();
}

}  // namespace cleat::ops
