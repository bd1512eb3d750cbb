// Making tensors, and moving them between types and devices.
#include <utility>

#include "device/thread_state.h"
#include "op/elements.h"
#include "tensor/elementwise.h"

namespace cleat {

using internal::Differentiable;
using internal::EngineOf;
using internal::Gradients;
using internal::ViewOf;

namespace {

// The device that must run a copy: the one whose own memory takes part. Between host blocks any
// can, so it is the one that is recording, or failing that a CppCPU.
internal::Engine& CopyingEngine(const Tensor& destination, const Tensor& source) {
  const internal::Recording* recording = internal::Recording::Current();
  const auto claim = [&](const Tensor& tensor) {
    if (tensor.block()->place() == Place::kDevice) return 3;
    if (recording != nullptr && &recording->engine == &EngineOf(tensor)) return 2;
    return EngineOf(tensor).is_host() ? 1 : 0;
  };
  return EngineOf(claim(source) > claim(destination) ? source : destination);
}

void RunCopy(std::string_view op, const Tensor& destination, const Tensor& source) {
  internal::Engine& engine = CopyingEngine(destination, source);
  const internal::Op copy{internal::Copy{op, ViewOf(destination), ViewOf(source)}};
  if (source.block()->place() != Place::kDevice || engine.ComputesOn(*ViewOf(source).block)) {
    engine.Run(copy);
    return;
  }
  // Neither OpenCL device can reach the other's memory.
  Validate(copy);
  engine.RequireNotRecording("A copy between two OpenCL devices");
  EngineOf(source).RequireNotRecording("A copy between two OpenCL devices");
  const Tensor between(source.device(), source.shape(), source.dtype(), Place::kPinned);
  RunCopy(op, between, source);
  RunCopy(op, destination, between);
}

}  // namespace

Tensor Zeros(std::shared_ptr<Device> device, const Shape& shape, DType dtype) {
  return Fill(Tensor(std::move(device), shape, dtype), 0);
}

Tensor Fill(const Tensor& out, const Operand& value) {
  constexpr std::string_view kName = "Fill";
  internal::RequireDefined(kName, out);
  const Tensor* tensor = internal::TensorIn(value);
  internal::ResultTensor(kName, {tensor}, out.shape(), out.dtype(), out);
  if (tensor != nullptr) {
    EngineOf(out).Run(
        {internal::Copy{kName, ViewOf(out), ViewOf(*tensor).BroadcastTo(kName, out.shape())}});
    return out;
  }
  const double* real = std::get_if<double>(&value.value);
  const internal::Scalar number = real == nullptr ? std::get<int64_t>(value.value)
                                  : IsFloating(out.dtype())
                                      ? internal::Scalar(*real)
                                      : internal::Scalar(internal::ToInteger(*real, out.dtype()));
  internal::Map map{internal::Formula(kName, internal::ArithmeticFor(out.dtype()), out.shape())};
  map.Store(ViewOf(out), map.formula.Constant(number));
  EngineOf(out).Run({std::move(map)});
  return out;
}

Tensor Copy(const Tensor& destination, const Tensor& source) {
  internal::RequireDefined("Copy", destination);
  internal::RequireDefined("Copy", source);
  internal::Require(
      !internal::NeedsGrad(destination) && !internal::NeedsGrad(source),
      "Copy: writing into a given tensor has no gradient; use a NoGradScope or Detach");
  RunCopy("Copy", destination, source);
  return destination;
}

Tensor Cast(const Tensor& x, DType dtype) {
  internal::RequireDefined("Cast", x);
  if (x.dtype() == dtype) return x;
  const Tensor y(x.device(), x.shape(), dtype);
  RunCopy("Cast", y, x);
  return Differentiable("Cast", y, {&x}, [] {
    return [](const Tensor& dy, Gradients& gradients) { gradients.Add(0, dy); };
  });
}

Tensor To(const Tensor& x, std::shared_ptr<Device> device) {
  internal::RequireDefined("To", x);
  if (x.device() == device && EngineOf(x).ComputesOn(*ViewOf(x).block)) return x;
  const Tensor y(std::move(device), x.shape(), x.dtype());
  RunCopy("To", y, x);
  return Differentiable("To", y, {&x}, [&] {
    return [home = x.device()](const Tensor& dy, Gradients& gradients) {
      gradients.Add(0, To(dy, home));
    };
  });
}

}  // namespace cleat
