#pragma once

#include <vector>

#include "cleat/tensor.h"

namespace cleat {

// The same values twice: in pinned memory, for the host to read and write, and on the device.
// Nothing moves until you sync. Copies of a Mirror share both tensors.
class Mirror {
 public:
  // Both sides start as zeros, or as copies of `initial`, which may be anywhere.
  Mirror(const std::shared_ptr<Device>& device, const Shape& shape, DType dtype = DType::kF32);
  Mirror(const std::shared_ptr<Device>& device, const Tensor& initial);

  // Row-major from the start of its block, so that block()->data() points at the elements.
  const Tensor& on_host() const { return host_; }
  const Tensor& on_device() const { return device_; }

  // Ordered and recordable like any copy: reading the host side waits for SyncToHost.
  void SyncToDevice() const;
  void SyncToHost() const;

 private:
  Tensor host_;
  Tensor device_;
};

// One end of a copy: a tensor, or a mirror. A mirror is read on the device and written on both
// sides.
class CopyEnd {
 public:
  CopyEnd(Tensor only) : tensor_(std::move(only)) {}
  CopyEnd(const Mirror& mirror) : tensor_(mirror.on_device()), host_(mirror.on_host()) {}

 private:
  friend void CopyToAll(const std::vector<CopyEnd>& destinations, const CopyEnd& source);

  Tensor tensor_;
  Tensor host_;  // Undefined unless this is a mirror.
};

// As Copy on tensors, with a mirror at either end or both, and no result.
void Copy(const CopyEnd& destination, const CopyEnd& source);

// Copies one source to every destination. Throws InvalidArgument, with nothing written, if there is
// none or if one has another shape.
void CopyToAll(const std::vector<CopyEnd>& destinations, const CopyEnd& source);

}  // namespace cleat
