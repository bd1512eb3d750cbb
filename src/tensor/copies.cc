// Moving tensors between types, layouts and devices.
#include "tensor/copies.h"

#include <algorithm>
#include <utility>

#include "cleat/images.h"
#include "cleat/ops/copy.h"
#include "cleat/recording.h"
#include "tensor/autograd.h"

namespace cleat {

using internal::Differentiable;
using internal::Gradients;
using internal::RunCopy;

namespace {

// The device that runs a copy. It has to be OpenCL's if such memory takes part. Among those that
// can, one that is recording comes first; between host blocks, CppCPU has the least to wait for.
Device& CopyingDevice(const std::array<const Tensor*, 4>& tensors) {
  const auto is_on_device = [](const Tensor* tensor) {
    return tensor->defined() && tensor->block()->place() == Place::kDevice;
  };
  const bool needs_opencl = std::any_of(tensors.begin(), tensors.end(), is_on_device);
  const auto claim = [&](const Tensor* tensor) {
    if (!tensor->defined()) return 0;
    const bool is_cpu = tensor->device()->id() < 0;
    if (needs_opencl && is_cpu) return 0;
    if (Recording::On(*tensor->device()) != nullptr) return 3;
    return is_on_device(tensor) || is_cpu ? 2 : 1;
  };
  return *(*std::ranges::max_element(tensors, {}, claim))->device();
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
  ops::CopyRows({CopyingDevice({&destination, &source, &rows.gather, &rows.scatter}), op},
                destination.view(), source.view(),
                {ViewIfAny(rows.gather), ViewIfAny(rows.scatter)});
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
  if (internal::IsChannelsLast(x.view())) internal::PutChannelsLast(y);
  RunCopy("Cast", y, x);
  return Differentiable("Cast", y, {&x}, [] {
    return [](const Tensor& dy, Gradients& gradients) { gradients.Add(0, dy); };
  });
}

Tensor ChannelsLast(const Tensor& x) {
  constexpr std::string_view kName = "ChannelsLast";
  internal::RequireDefined(kName, x);
  internal::Require(x.rank() == 4, "{}: needs four axes, got {}", kName, x.view());
  if (x.view().Permuted({0, 2, 3, 1}).IsPacked()) return x;
  const Tensor y = internal::ResultImages(kName, {&x}, x.shape(), x.dtype(), {});
  RunCopy(kName, y, x);
  return Differentiable(kName, y, {&x}, [] {
    return [](const Tensor& dy, Gradients& gradients) { gradients.Add(0, dy); };
  });
}

Tensor To(const Tensor& x, std::shared_ptr<Device> device) {
  internal::RequireDefined("To", x);
  if (x.device() == device && device->ComputesOn(*x.block())) return x;
  const Tensor y(std::move(device), x.shape(), x.dtype());
  RunCopy("To", y, x);
  return Differentiable("To", y, {&x}, [&] {
    return [home = x.device()](const Tensor& dy, Gradients& gradients) {
      gradients.Add(0, To(dy, home));
    };
  });
}

}  // namespace cleat
