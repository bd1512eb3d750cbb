#include "cleat/ops/random.h"

#include <cmath>
#include <numbers>

#include "tensor/autograd.h"

namespace cleat {

using internal::Require;

namespace {

void RequireFloating(std::string_view op, const Tensor& out) {
  Require(IsFloating(out.dtype()), "{}: needs a floating-point tensor, got {}", op, out.view());
}

const ops::View& ViewToFill(std::string_view op, const Tensor& out) {
  internal::RequireDefined(op, out);
  internal::RequireOut(op, out, out.shape());
  return out.view();
}

enum class Fans { kIn, kInAndOut };

// Fills with a mean of 0 and a variance of gain^2 * 2 over the sum of the fans.
Tensor Initialise(std::string_view op, const Tensor& out, double gain, Fans which, bool is_normal) {
  internal::RequireDefined(op, out);
  RequireFloating(op, out);
  Require(out.rank() >= 2 && gain >= 0 && std::isfinite(gain),
          "{}: needs weights of shape [outputs, inputs, ...] and a finite gain of at least 0, got "
          "{} and {}",
          op, out.view(), gain);
  if (out.count() == 0) return out;
  const int64_t fans =
      out.count() / out.shape()[0] + (which == Fans::kIn ? 0 : out.count() / out.shape()[1]);
  const double deviation = gain * std::sqrt(2 / static_cast<double>(fans));
  const double bound = std::numbers::sqrt3 * deviation;
  return is_normal ? FillNormal(out, 0, deviation) : FillUniform(out, -bound, bound);
}

}  // namespace

Tensor FillUniform(const Tensor& out, double low, double high) {
  const ops::View& view = ViewToFill("FillUniform", out);
  ops::FillUniform(out.device(), view, low, high);
  return out;
}

Tensor FillNormal(const Tensor& out, double mean, double deviation) {
  const ops::View& view = ViewToFill("FillNormal", out);
  ops::FillNormal(out.device(), view, mean, deviation);
  return out;
}

Tensor FillBernoulli(const Tensor& out, double probability) {
  const ops::View& view = ViewToFill("FillBernoulli", out);
  ops::FillBernoulli(out.device(), view, probability);
  return out;
}

Tensor FillGlorotUniform(const Tensor& out, double gain) {
  return Initialise("FillGlorotUniform", out, gain, Fans::kInAndOut, /*is_normal=*/false);
}

Tensor FillGlorotNormal(const Tensor& out, double gain) {
  return Initialise("FillGlorotNormal", out, gain, Fans::kInAndOut, /*is_normal=*/true);
}

Tensor FillHeUniform(const Tensor& out, double gain) {
  return Initialise("FillHeUniform", out, gain, Fans::kIn, /*is_normal=*/false);
}

Tensor FillHeNormal(const Tensor& out, double gain) {
  return Initialise("FillHeNormal", out, gain, Fans::kIn, /*is_normal=*/true);
}

Tensor Dropout(const Tensor& x, double probability, const Tensor& out) {
  constexpr std::string_view kName = "Dropout";
  internal::RequireDefined(kName, x);
  const Tensor y =
      internal::ResultTensor(kName, {&x}, x.shape(), internal::FloatingFor(x.dtype()), out);
  const Tensor mask =
      internal::NeedsGrad(x) ? Tensor(x.device(), x.shape(), DType::kBool) : Tensor();
  ops::Dropout(x.device(), x.view(), {.y = y.view(), .mask = internal::ViewIfAny(mask)},
               probability);
  return internal::Differentiable(kName, y, {&x}, [&] {
    return [=](const Tensor& dy, internal::Gradients& gradients) {
      ops::DropoutBackward(dy.device(), {.dy = dy.view(), .mask = mask.view()},
                           gradients.DestinationLike(0, dy.view()), probability);
    };
  });
}

}  // namespace cleat
