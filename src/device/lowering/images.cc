#include "device/lowering/images.h"

#include <algorithm>

namespace cleat::internal {
namespace {

// Narrows the images to the pixels that one tap joins. Returns false if there are none.
bool KeepPixelsOfTap(const Window& window, int64_t tap, View& x, View& y) {
  for (const int axis : {1, 2}) {
    const Sliding& sliding = window[axis - 1];
    const int64_t own = axis == 1 ? tap / window[1].taps : tap % window[1].taps;
    const auto [first, count] = sliding.PositionsOn(x.shape[axis], own, y.shape[axis]);
    if (count == 0) return false;
    x = Stepped(x, axis, sliding.Place(first, own), count, sliding.stride);
    y = y.Sliced(axis, first, first + count);
  }
  return true;
}

Map Accumulation(std::string_view name, const View& total, const View& more) {
  Map map{Formula(name, total.dtype, total.shape)};
  const Expr before = map.formula.Input(total);
  map.Store(total, before + map.formula.Input(more));
  return map;
}

}  // namespace

View AsPacked(std::string_view name, const View& view, DType dtype, Plan& plan) {
  if (view.dtype == dtype && view.IsPacked()) {
    return View::Packed(view.block, dtype, view.shape, view.offset);
  }
  const View copy = plan.Scratch(dtype, view.shape);
  plan.Add({ConversionMap(name, copy, view)});
  return copy;
}

UnfusedEpilogue::UnfusedEpilogue(Map epilogue, DType dtype, Plan& plan) : plan_(plan) {
  // The memory of an output serves, unless the epilogue reads what is there.
  const auto serves = [&](const Map::Output& output) {
    return output.view.dtype == dtype && output.view.IsPacked() &&
           std::ranges::none_of(epilogue.formula.inputs,
                                [&](const View& input) { return MayOverlap(input, output.view); });
  };
  const auto own = std::ranges::find_if(epilogue.outputs, serves);
  const Shape& shape = epilogue.formula.domain;
  view_ = own == epilogue.outputs.end()
              ? plan.Scratch(dtype, shape)
              : View::Packed(own->view.block, dtype, shape, own->view.offset);
  const bool only_stores = epilogue.formula.nodes.size() == 1 && epilogue.outputs.size() == 1;
  if (own == epilogue.outputs.end() || !only_stores)
    rest_ = ReadingAccumulator(std::move(epilogue), view_);
}

void UnfusedEpilogue::Finish() {
  if (rest_) plan_.Add({*std::move(rest_)});
}

Conv WithChannelSumsApart(Conv op, Plan& plan) {
  if (!op.channel_sums) return op;
  const View channels = op.y.Permuted({3, 0, 1, 2});
  Reduce reduce{Reduce::Kind::kSum, Formula(op.name, op.sums, channels.shape), *op.channel_sums};
  reduce.formula.Input(channels);
  plan.Add({std::move(reduce)});
  op.channel_sums.reset();
  return op;
}

bool TryEmptyConv(const Conv& op, Plan& plan) {
  if (op.multiply_adds() > 0 && op.x.count() > 0) return false;
  plan.Add({WithZeroAccumulator(WithChannelSumsApart(op, plan).Epilogue())});
  return true;
}

void AddConvByTaps(const Conv& op, Plan& plan) {
  using enum Conv::Finds;
  UnfusedEpilogue result(WithChannelSumsApart(op, plan).Epilogue(), op.sums, plan);
  plan.Add({WithZeroAccumulator(StoringAccumulator(op.name, op.sums, result.view()))});
  const View& weights = op.finds == kW ? result.view() : op.w;
  const int64_t pixels = op.y.count() / op.y.shape[3];
  // Every tap reuses this scratch for its pixels, as [groups, pixels, channels].
  const View x_room = plan.Scratch(op.sums, {pixels * op.x.shape[3]});
  const View y_room = plan.Scratch(op.sums, {pixels * op.y.shape[3]});
  const View w_room = plan.Scratch(op.sums, {op.groups, op.w.shape[0] / op.groups, op.w.shape[3]});

  for (int64_t tap = 0; tap < TapCount(op.window); ++tap) {
    View x = op.finds == kX ? result.view() : op.x;
    View y = op.finds == kY ? result.view() : op.y;
    if (!KeepPixelsOfTap(op.window, tap, x, y)) continue;
    const View w = weights.Sliced(1, tap / op.window[1].taps, op.window[0].taps)
                       .Sliced(2, tap % op.window[1].taps, op.window[1].taps)
                       .WithoutAxis(1)
                       .WithoutAxis(1);
    const std::array parts = {ByGroups(y, 3, op.groups), ByGroups(x, 3, op.groups),
                              ByGroups(w, 0, op.groups)};
    std::array packed = {y_room, x_room, w_room};
    std::array<View, 3> matrices;
    const auto found = static_cast<size_t>(op.finds);
    for (size_t i = 0; i < parts.size(); ++i) {
      packed[i] = View::Packed(packed[i].block, op.sums, parts[i].shape);
      const int64_t columns = parts[i].shape[parts[i].rank() - 1];
      matrices[i] =
          *packed[i].Reshaped({op.groups, parts[i].count() / op.groups / columns, columns});
      if (i != found) plan.Add({ConversionMap(op.name, packed[i], parts[i])});
    }
    const auto& [ys, xs, ws] = matrices;
    plan.Add({op.finds == kY   ? Gemm{op.name, xs, ws.Transposed(), ys}
              : op.finds == kX ? Gemm{op.name, ys, ws, xs}
                               : Gemm{op.name, ys.Transposed(), xs, ws}});
    plan.Add({Accumulation(op.name, parts[found], packed[found])});
  }
  result.Finish();
}

}  // namespace cleat::internal
