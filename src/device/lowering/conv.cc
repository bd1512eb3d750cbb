#include "device/lowering/conv.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
#include "device/lowering/images.h"

namespace cleat::internal {
namespace {

// What the pixels that are `first` modulo the stride take from y, along one axis. To them the
// transpose is a plain convolution, with some of the taps.
struct Phase {
  Phase(const Sliding& forward, int64_t first) {
    const int64_t common = std::gcd(forward.stride, forward.dilation);
    const auto distance = [&](int64_t tap) { return first - forward.Place(0, tap); };
    while (first_tap < forward.taps && distance(first_tap) % forward.stride != 0) ++first_tap;
    tap_step = forward.stride / common;
    sliding = {.taps = CeilDiv(forward.taps - first_tap, tap_step),
               .padding = -distance(first_tap) / forward.stride,
               .dilation = -forward.dilation / common};
  }

  int64_t first_tap = 0;
  int64_t tap_step;
  Sliding sliding;
};

// Views here have the groups as their first axis, and channels as their last.
class Lowering {
 public:
  Lowering(const Conv& op, const Im2colRequirements& requirements, Plan& plan,
           const std::function<void(const Gemm&)>& multiply)
      : op_(op), requirements_(requirements), plan_(plan), multiply_(multiply) {}

  void FindY() { Filter(LowerImages(op_.x), Grouped(op_.w, 0), op_.window, op_.Epilogue()); }

  void FindX() {
    const View images = LowerImages(op_.y);
    const Window& window = op_.window;
    for (int64_t row = 0; row < std::min(window[0].stride, op_.x.shape[1]); ++row) {
      for (int64_t column = 0; column < std::min(window[1].stride, op_.x.shape[2]); ++column) {
        FindPhase(images, {row, column});
      }
    }
  }

  void FindW() {
    const int64_t outputs = op_.w.shape[0] / op_.groups;
    const Shape slopes_shape{op_.groups, op_.y.count() / op_.y.shape[3], outputs};
    std::optional<View> slopes = Grouped(op_.y, 3).Reshaped(slopes_shape);
    if (!slopes) slopes = Packed(Grouped(op_.y, 3), outputs).Reshaped(slopes_shape);
    const Im2col im2col{
        LowerImages(op_.x), op_.window, {op_.y.shape[1], op_.y.shape[2]}, /*is_b=*/true};
    Shape padded = Grouped(op_.w, 0).shape;
    padded[4] = im2col.images.shape[4];
    const Shape shape{op_.groups, outputs, TapCount(op_.window) * padded[4]};

    const Map epilogue = GroupedEpilogue(op_.Epilogue(), 0);
    Map merged = epilogue;
    Merge(merged, 2, 5);
    if (merged.formula.domain == shape) return Multiply(im2col, slopes->Transposed(), merged);
    const View sums = plan_.Scratch(op_.sums, padded);
    Multiply(im2col, slopes->Transposed(),
             StoringAccumulator(op_.name, op_.sums, *sums.Reshaped(shape)));
    plan_.Add({ReadingAccumulator(epilogue, sums.Sliced(4, 0, op_.w.shape[3]))});
  }

 private:
  View Grouped(const View& view, int axis) const { return ByGroups(view, axis, op_.groups); }

  Map GroupedEpilogue(Map epilogue, int axis) const {
    epilogue.Visit([&](View& view, Access) { view = Grouped(view, axis); });
    epilogue.formula.domain = epilogue.outputs[0].view.shape;
    return epilogue;
  }

  static void Merge(Map& map, int first, int last) {
    std::vector<View*> views;
    map.Visit([&](View& view, Access) { views.push_back(&view); });
    MergeAxes(views, first, last);
    map.formula.domain = views[0]->shape;
  }

  // A copy, with zeros for the channels that are added.
  View Packed(const View& view, int64_t channels) {
    Shape shape = view.shape;
    const int64_t given = std::exchange(shape[4], channels);
    const View copy = plan_.Scratch(operands_, shape);
    if (given < channels)
      plan_.Add({WithZeroAccumulator(StoringAccumulator(op_.name, op_.sums, copy))});
    plan_.Add({ConversionMap(op_.name, copy.Sliced(4, 0, given), view)});
    return copy;
  }

  View LowerImages(const View& images) {
    View grouped = Grouped(images, 3);
    for (int axis = 0; axis < 4; ++axis) {
      if (grouped.shape[axis] == 1) grouped.strides[axis] = 0;
    }
    int64_t starts = grouped.offset | grouped.shape[4];
    for (int axis = 0; axis < 4; ++axis) starts |= grouped.strides[axis];
    if (grouped.dtype == operands_ && grouped.strides[4] == 1 &&
        starts % requirements_.granule == 0)
      return grouped;
    const View copy = Packed(grouped, RoundUp(grouped.shape[4], requirements_.granule));
    RequireImageFits(op_.name, copy.WithoutAxis(0));
    return copy;
  }

  void FindPhase(const View& images, std::array<int64_t, 2> first) {
    Map epilogue = op_.Epilogue();
    View weights = Grouped(op_.w, 0).Permuted({0, 4, 2, 3, 1});
    Window window;
    for (int i = 0; i < 2; ++i) {
      const Phase phase(op_.window[i], first[i]);
      const int64_t stride = op_.window[i].stride;
      const int64_t count = CeilDiv(op_.x.shape[1 + i] - first[i], stride);
      epilogue.Visit(
          [&](View& view, Access) { view = Stepped(view, 1 + i, first[i], count, stride); });
      epilogue.formula.domain[1 + i] = count;
      weights = Stepped(weights, 2 + i, phase.first_tap, phase.sliding.taps, phase.tap_step);
      window[i] = phase.sliding;
    }
    if (TapCount(window) == 0) return plan_.Add({WithZeroAccumulator(std::move(epilogue))});
    if (requirements_.wants_ascending_taps && TapCount(window) > 1)
      weights = TurnedRound(weights, window[1]);
    Filter(images, weights, window, epilogue);
  }

  // A copy of `weights`, as Filter takes them, with the taps of `across` in the other order.
  View TurnedRound(const View& weights, Sliding& across) {
    const View by_term = weights.Permuted({0, 2, 3, 4, 1});
    const View copy = plan_.Scratch(operands_, by_term.shape);
    for (int64_t tap = 0; tap < across.taps; ++tap) {
      plan_.Add({ConversionMap(op_.name, copy.Sliced(2, tap, tap + 1),
                               by_term.Sliced(2, across.taps - 1 - tap, across.taps - tap))});
    }
    across = {.taps = across.taps,
              .padding = -across.Place(0, across.taps - 1),
              .dilation = -across.dilation};
    return copy.Permuted({0, 4, 1, 2, 3});
  }

  // `weights` is [groups, outputs, down, across, channels].
  void Filter(const View& images, const View& weights, const Window& window, const Map& epilogue) {
    const int64_t channels = images.shape[4];
    const Shape shape{op_.groups, weights.shape[1], TapCount(window) * channels};
    std::optional<View> matrix =
        weights.shape[4] == channels ? weights.Reshaped(shape) : std::nullopt;
    if (!matrix) matrix = Packed(weights, channels).Reshaped(shape);
    const Shape& domain = epilogue.formula.domain;
    Map merged = GroupedEpilogue(epilogue, 3);
    Merge(merged, 1, 4);
    Multiply({images, window, {domain[1], domain[2]}}, matrix->Transposed(), merged);
  }

  void Multiply(const Im2col& im2col, const View& other, const Map& epilogue) {
    const View& images = im2col.images;
    const auto [down, across] = im2col.positions;
    const Shape shape{op_.groups, images.shape[1] * down * across,
                      TapCount(im2col.window) * images.shape[4]};
    const bool is_pointwise =
        im2col.window == Window{} || im2col.window == Window{{{.dilation = -1}, {.dilation = -1}}};
    const std::optional<View> stored =
        is_pointwise && shape.count() == images.count() && down == images.shape[2]
            ? images.Reshaped(shape)
            : std::nullopt;
    const View matrix = stored.value_or(View::Packed(images.block, operands_, shape));
    Gemm gemm{op_.name, im2col.is_b ? other : matrix, im2col.is_b ? matrix : other, {}};
    gemm.c = View::Packed(nullptr, op_.sums, {op_.groups, gemm.a.shape[1], gemm.b.shape[2]});
    gemm.sums = op_.sums;
    gemm.epilogue = epilogue;
    gemm.row_sums = op_.channel_sums;
    if (!stored) gemm.im2col = im2col;
    multiply_(gemm);
  }

  const Conv& op_;
  const Im2colRequirements& requirements_;
  Plan& plan_;
  const std::function<void(const Gemm&)>& multiply_;
  const DType operands_ = requirements_.operands;
};

}  // namespace

void LowerConv(const Conv& op, const Im2colRequirements& requirements, Plan& plan,
               const std::function<void(const Gemm&)>& multiply) {
  Lowering lowering(op, requirements, plan, multiply);
  if (op.finds == Conv::Finds::kY) lowering.FindY();
  if (op.finds == Conv::Finds::kX) lowering.FindX();
  if (op.finds == Conv::Finds::kW) lowering.FindW();
}

}  // namespace cleat::internal
