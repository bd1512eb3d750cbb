// One axis after another. The tables of weights are formulas, so that nothing waits for an upload.
#include "cleat/ops/resample.h"

#include <algorithm>
#include <cmath>

#include "ops/call.h"

namespace cleat::ops {
namespace {

// What each input of one axis gives to each output.
class AxisWeights {
 public:
  AxisWeights(const ResampleOptions& options, int axis, int64_t inputs, int64_t outputs, DType type)
      : kind_(options.kind),
        inputs_(inputs),
        outputs_(outputs),
        type_(type),
        // As in PyTorch, since a nearest element may tip on the rounding.
        place_type_(taps() > 1 ? type : DType::kF32) {
    const auto ratio = [](int64_t a, int64_t b) {
      return b > 0 ? static_cast<double>(a) / static_cast<double>(b) : 0;
    };
    const bool aligns = options.aligns_corners && taps() > 1;
    const double scale =
        options.scales.empty() || kind_ == Resampling::kMean ? 0 : options.scales[axis - 2];
    const bool keeps = kind_ == Resampling::kLinear && inputs == outputs;
    step_ = RoundedTo(place_type_, keeps       ? 1
                                   : aligns    ? ratio(inputs - 1, outputs - 1)
                                   : scale > 0 ? 1 / scale
                                               : ratio(inputs, outputs));
    output_centre_ = aligns || kind_ == Resampling::kNearest ? 0 : 0.5;
    input_centre_ = aligns || taps() == 1 ? 0 : 0.5;
  }

  bool ChangesNothing() const { return inputs_ == outputs_ && (step_ == 1 || inputs_ == 1); }

  // The inputs that an output rests on are among MostInputs() from FirstInput on, and vice versa.
  int64_t MostInputs() const {
    return kind_ == Resampling::kMean ? inputs_ / outputs_ + 2 : taps();
  }
  Expr FirstInput(Expr output) const {
    if (kind_ == Resampling::kMean) return output * inputs_ / outputs_;
    return Clamped(Convert(Floor(PlaceOf(output)), DType::kI64) - (taps() - 1) / 2);
  }

  int64_t MostOutputs() const {
    if (kind_ == Resampling::kMean) return outputs_ / inputs_ + 2;
    if (step_ == 0) return outputs_;
    // The last input also stands in for all that would lie past it.
    const double tail =
        static_cast<double>(outputs_) - (static_cast<double>(inputs_ - 1) + lead()) / step_;
    return static_cast<int64_t>(
        std::min(std::max(taps() / step_, tail) + 3 + 2 * margin(), static_cast<double>(outputs_)));
  }
  Expr FirstOutput(Expr input) const {
    if (kind_ == Resampling::kMean) return input * outputs_ / inputs_;
    const Expr place =
        (Convert(input, DType::kI64, place_type_) + lead()) * (step_ > 0 ? 1 / step_ : 0);
    return Maximum(Convert(place - (output_centre_ + margin()), DType::kI64), 0);
  }

  Expr Weight(Expr output, Expr input) const {
    if (kind_ == Resampling::kMean) {
      const Expr begin = FirstInput(output);
      const Expr end = ((output + 1) * inputs_ + (outputs_ - 1)) / outputs_;
      const Expr share = 1 / Convert(end - begin, DType::kI64, type_);
      const Expr has_begun = IsAtMost(begin, input);
      return Select(has_begun * IsLess(input, end), share, 0);
    }
    const Expr place = PlaceOf(output);
    Expr weight = place.Constant(0);
    for (int tap = 0; tap < taps(); ++tap) {
      const Expr source = Floor(place) + (tap - (taps() - 1) / 2);
      const Expr share = ShareAt(Abs(source - place), tap);
      weight = weight + Select(IsEqual(Clamped(Convert(source, DType::kI64)), input), share, 0);
    }
    return weight;
  }

 private:
  int taps() const {
    return kind_ == Resampling::kCubic ? 4 : kind_ == Resampling::kLinear ? 2 : 1;
  }
  double lead() const {
    return input_centre_ - std::floor(taps() * 0.5);
  }  // From an input to the first place that it reaches.
  double margin() const { return 0.5 + static_cast<double>(outputs_) * 0x1p-21; }  // For rounding.
  Expr Clamped(Expr input) const { return Minimum(Maximum(input, 0), inputs_ - 1); }

  Expr PlaceOf(Expr output) const {
    const Expr place =
        (Convert(output, DType::kI64, place_type_) + output_centre_) * step_ - input_centre_;
    return kind_ == Resampling::kLinear ? Maximum(place, 0) : place;
  }

  Expr ShareAt(Expr away, int tap) const {
    constexpr double kA = -0.75;
    if (taps() == 1) return away.Constant(1);
    if (taps() == 2) return 1 - away;
    if (tap == 1 || tap == 2) return ((kA + 2) * away - (kA + 3)) * away * away + 1;
    return kA * (((away - 5) * away + 8) * away - 4);
  }

  Resampling kind_;
  int64_t inputs_;
  int64_t outputs_;
  DType type_;
  DType place_type_;
  double step_;  // From one output to the next, in inputs.
  double output_centre_;
  double input_centre_;
};

void ResampleAxis(Call& call, const AxisWeights& table, bool is_backward, int axis,
                  const ir::View& from, const ir::View& to) {
  const Shape shape{to.shape[axis], is_backward ? table.MostOutputs() : table.MostInputs()};
  const ir::View firsts = call.New(DType::kI64, shape);
  const ir::View weights = call.New(to.dtype, shape);
  ir::Map map = call.NewMap(to.dtype, shape);
  const Expr position = map.formula.Position();
  const Expr own = position / shape[1];
  const Expr first = is_backward ? table.FirstOutput(own) : table.FirstInput(own);
  const Expr other = first + Modulo(position, shape[1]);
  const Expr weight = is_backward ? table.Weight(other, own) : table.Weight(own, other);
  map.Store(firsts, first);
  map.Store(weights, Select(IsLess(other, from.shape[axis]), weight, 0));
  call.RunFormula(std::move(map));
  call.Run({ir::Resample{call.name(), axis, from, to, firsts.WithoutAxis(1), weights}});
}

void ResampleAxes(Call& call, bool is_backward, ir::View from, const ir::View& to,
                  const ResampleOptions& options) {
  const int rank = from.rank();
  const Shape x = is_backward ? to.shape : from.shape;
  const Shape y = is_backward ? from.shape : to.shape;
  Require(rank >= 3 && to.rank() == rank && x[0] == y[0] && x[1] == y[1] &&
              std::count(x.begin() + 2, x.end(), 0) + std::count(y.begin() + 2, y.end(), 0) == 0,
          "{}: x and y must be [batch, channels, ...] and differ only in further sizes, none of "
          "them 0; got {} and {}",
          call.name(), x, y);
  Require(options.kind >= Resampling::kNearest && options.kind <= Resampling::kMean,
          "{}: {} is not a Resampling", call.name(), static_cast<int>(options.kind));
  Require((options.scales.empty() || std::ssize(options.scales) == rank - 2) &&
              std::ranges::all_of(options.scales,
                                  [](double scale) { return scale >= 0 && std::isfinite(scale); }),
          "{}: needs no scales, or {} that are finite and not negative", call.name(), rank - 2);
  if (to.count() == 0) return;
  const DType type = ArithmeticOf(from.dtype);
  std::vector<std::pair<int, AxisWeights>> steps;
  for (int axis = 2; axis < rank; ++axis) {
    const AxisWeights table(options, axis, x[axis], y[axis], type);
    if (!table.ChangesNothing()) steps.emplace_back(axis, table);
  }
  if (steps.empty()) call.Copy(to, from);
  if (!steps.empty() && from.dtype != type) {
    const ir::View wide = call.NewLike(from, type);
    call.Copy(wide, std::exchange(from, wide));
  }
  for (const auto& [axis, table] : steps) {
    ir::View like = to;
    like.shape = from.shape;
    like.shape[axis] = to.shape[axis];
    const ir::View next =
        axis == steps.back().first ? call.WrittenAs(type, to) : call.NewLike(like, type);
    ResampleAxis(call, table, is_backward, axis, std::exchange(from, next), next);
  }
  call.Finish();
}

}  // namespace

void Resample(const Target& target, const View& x, const View& y, const ResampleOptions& options) {
  Call call(target, "Resample");
  const ir::View input = call.FloatsIn("x", x, x.shape());
  ResampleAxes(call, /*is_backward=*/false, input, call.FloatsOut("y", y, y.shape()), options);
}

void ResampleBackward(const Target& target, const View& dy, const Gradient& dx,
                      const ResampleOptions& options) {
  Call call(target, "ResampleBackward");
  const ir::View slopes = call.FloatsIn("dy", dy, dy.shape());
  if (const auto result = call.GradientOut("dx", dx, dx.view.shape()))
    ResampleAxes(call, /*is_backward=*/true, slopes, *result, options);
}

}  // namespace cleat::ops
