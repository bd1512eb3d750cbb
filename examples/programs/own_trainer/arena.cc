#include "arena.h"

#include <array>
#include <cmath>

namespace own {

Arena::Arena(cleat::Device& device, int64_t capacity)
    : device_(device),
      rows_(Array::New(device, {kRows, capacity})),
      steps_(Array::New(device, {}, DType::kI64)),
      faults_seen_(Array::New(device, {}, DType::kI32)) {
  ops::Fill(device, rows_.view, 0);
  ops::Fill(device, steps_.view, 0);
  ops::Fill(device, faults_seen_.view, static_cast<int32_t>(ops::FaultsThrown(device)));
}

Variable Arena::Add(const Shape& shape, double mean, double deviation) {
  const auto place_in = [&](Row row) {
    const ops::View range = rows_.view.Selected(0, row).Sliced(0, used_, used_ + shape.count());
    return ops::View(range.block(), range.dtype(), shape, range.offset(),
                     shape.rank() == 4 ? ops::ChannelsLastStrides(shape) : Shape{});
  };
  const Node node{.value = {rows_.block, place_in(kValues)}, .gradient = place_in(kGradients)};
  ops::FillNormal(device_, node.value.view, mean, deviation);
  constexpr int64_t kAlignment = 64;  // Any offset works, and round ones are fastest.
  used_ += (shape.count() + kAlignment - 1) / kAlignment * kAlignment;
  return parameters_.emplace_back(std::make_shared<Node>(node));
}

void Arena::Update(double learning_rate) {
  constexpr double kBeta1 = 0.9;
  constexpr double kBeta2 = 0.999;
  const Array is_clear = Array::New(device_, {}, DType::kBool);
  ops::CheckFaults(device_, std::array{Used(kGradients)}, faults_seen_.view, is_clear.view);

  // The numbers that all elements share are computed once.
  const Array rate = Array::New(device_, {});
  const Array unbias = Array::New(device_, {});
  ops::Formula once({});
  const ops::Expr before = once.Input(steps_.view);
  once.Store(steps_.view, before + once.Input(is_clear.view));
  once.Store(rate.view, learning_rate / -Expm1((before + 1) * std::log(kBeta1)));
  once.Store(unbias.view, 1 / Sqrt(-Expm1((before + 1) * std::log(kBeta2))));
  ops::Map(device_, once);

  ops::Formula f({used_});
  const ops::Expr applies = f.Input(is_clear.view, DType::kF32);
  const auto update = [&](Row row, const auto& rule) {
    const ops::Expr old = f.Input(Used(row));
    const ops::Expr next = rule(old);
    f.Store(Used(row), Select(applies, next, old));
    return next;
  };
  const ops::Expr g = f.Input(Used(kGradients));
  const ops::Expr mean = update(kMeans, [&](ops::Expr m) { return kBeta1 * m + (1 - kBeta1) * g; });
  const ops::Expr square =
      update(kSquares, [&](ops::Expr v) { return kBeta2 * v + (1 - kBeta2) * g * g; });
  const ops::Expr deviation = Sqrt(square) * f.Input(unbias.view) + 1e-8;
  update(kValues, [&](ops::Expr w) { return w - f.Input(rate.view) * (mean / deviation); });
  ops::Map(device_, f);

  for (const Variable& parameter : parameters_) parameter->has_gradient = false;
}

}  // namespace own
