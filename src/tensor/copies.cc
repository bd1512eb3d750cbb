// Moving tensors between types and devices.
#include "tensor/copies.h"

#include <algorithm>
#include <utility>

#include "tensor/autograd.h"

namespace cleat {

using internal::Differentiable;
using internal::EngineOf;
using internal::Gradients;
using internal::RunCopy;
using internal::ViewOf;

namespace {

// The device that runs a copy. It has to be OpenCL's if such memory takes part. Among those that
// can, one that is recording comes first; between host blocks, CppCPU has the least to wait for.
internal::Engine& CopyingEngine(const std::array<const Tensor*, 4>& tensors) {
  const auto is_on_device = [](const Tensor* tensor) {
    return tensor->defined() && tensor->block()->place() == Place::kDevice;
  };
  const bool needs_opencl = std::any_of(tensors.begin(), tensors.end(), is_on_device);
  const auto claim = [&](const Tensor* tensor) {
    if (!tensor->defined() || (needs_opencl && EngineOf(*tensor).is_host())) return 0;
    if (EngineOf(*tensor).IsRecording()) return 3;
    return is_on_device(tensor) || EngineOf(*tensor).is_host() ? 2 : 1;
  };
  return EngineOf(
      **std::max_element(tensors.begin(), tensors.end(),
                         [&](const Tensor* a, const Tensor* b) { return claim(a) < claim(b); }));
}

}  // namespace

void internal::RequireCopyable(std::string_view op, const Tensor& destination,
                               const Tensor& source) {
  RequireDefined(op, destination);
  RequireDefined(op, source);
  Require(!NeedsGrad(destination) && !NeedsGrad(source),
          "{}: writing into a given tensor has no gradient; use a NoGradScope or Detach", op);
}

void internal::RunCopy(std::string_view op, const Tensor& destination, const Tensor& source,
                       const RowIndices& rows) {
  const auto view_of = [](const Tensor& list) {
    return list.defined() ? std::optional(ViewOf(list)) : std::nullopt;
  };
  CopyingEngine({&destination, &source, &rows.gather, &rows.scatter})
      .Run({Copy{op, ViewOf(destination), ViewOf(source), view_of(rows.gather),
                 view_of(rows.scatter)}});
}

Tensor Copy(const Tensor& destination, const Tensor& source) {
  internal::RequireCopyable("Copy", destination, source);
  RunCopy("Copy", destination, source);
  return destination;
}

Tensor CopyRows(const Tensor& destination, const Tensor& source, const RowIndices& rows) {
  internal::RequireCopyable("CopyRows", destination, source);
  RunCopy("CopyRows", destination, source, rows);
  return destination;
}

Tensor Cast(const Tensor& x, DType dtype) {
  internal::RequireDefined("Cast", x);
  if (x.dtype() == dtype) return x;
  const Tensor y(x.device(), x.shape(), dtype);
  if (internal::IsChannelsLast(ViewOf(x))) internal::PutChannelsLast(y);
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
