#include "cleat/mirror.h"

#include <algorithm>

#include "tensor/copies.h"

namespace cleat {

using internal::RunCopy;
using internal::ViewOf;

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
    internal::Validate({internal::Copy{kName, ViewOf(to.tensor_), ViewOf(from)}});
    overwrites_source |= MayOverlap(ViewOf(to.tensor_), ViewOf(from)) ||
                         (to.host_.defined() && MayOverlap(ViewOf(to.host_), ViewOf(from)));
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
