#include "cleat/mirror.h"

#include <algorithm>

#include "tensor/copies.h"

namespace cleat {

using internal::RunCopy;

Mirror::Mirror(const std::shared_ptr<Device>& device, const Shape& shape, DType dtype)
    : host_(device, shape, dtype, Place::kPinned), device_(Zeros(device, shape, dtype)) {
  SyncToHost();
}

Mirror::Mirror(const std::shared_ptr<Device>& device, const Tensor& initial)
    : host_(device, initial.shape(), initial.dtype(), Place::kPinned),
      device_(device, initial.shape(), initial.dtype()) {
  RunCopy("Mirror", host_, initial);
  SyncToDevice();
}

void Mirror::SyncToDevice() const { RunCopy("Mirror::SyncToDevice", device_, host_); }
void Mirror::SyncToHost() const { RunCopy("Mirror::SyncToHost", host_, device_); }

void Copy(const CopyEnd& destination, const CopyEnd& source) { CopyToAll({destination}, source); }

void CopyToAll(const std::vector<CopyEnd>& destinations, const CopyEnd& source) {
  constexpr std::string_view kName = "Copy";
  internal::Require(!destinations.empty(), "CopyToAll: there is no destination");
  Tensor from = source.tensor_;
  bool overwrites_source = false;
  for (const CopyEnd& to : destinations) {
    internal::RequireCopyable(kName, to.tensor_, from);
    internal::Require(to.tensor_.shape() == from.shape() && to.tensor_.view().IsWritable(),
                      "{}: source and destination must have one shape, and the destination's "
                      "elements must not overlap; got {} and {} with strides {}",
                      kName, from.view(), to.tensor_.view(), to.tensor_.strides());
    overwrites_source |= MayOverlap(to.tensor_.view(), from.view()) ||
                         (to.host_.defined() && MayOverlap(to.host_.view(), from.view()));
  }
  if (overwrites_source && destinations.size() > 1) {
    from = Copy(Tensor(from.device(), from.shape(), from.dtype()), from);
  }
  for (const CopyEnd& to : destinations) {
    RunCopy(kName, to.tensor_, from);
    if (to.host_.defined()) RunCopy(kName, to.host_, to.tensor_);
  }
}

}  // namespace cleat
