#include "cpu/ops.h"
#include "device/host_copy.h"

namespace cleat::internal::cpu {

template <>
void Prepare(Copy& op, int threads, Plan& plan) {
  if (op.domain().count() == 0) return;
  if (!op.IsPlain() && MayOverlap(op.destination, op.source)) {
    return plan.AddCopyVia(op, op.source.dtype, Place::kHost);
  }
  if (op.IsPlain() || op.has_indices()) return plan.Add("on the host", HostCopyLaunch(op, threads));
  plan.Add({ConversionMap(op.name, op.destination, op.source)});
}

}  // namespace cleat::internal::cpu
