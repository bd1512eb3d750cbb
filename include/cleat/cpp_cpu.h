#pragma once

#include "cleat/device.h"

namespace cleat {

// The host's processor, through oneDNN, CBLAS and Highway, on threads of its own.
class CppCPU final : public Device {
 public:
  // Uses every core that the process may run on.
  CppCPU();

  // Throws InvalidArgument if `spec` is wrong or names another backend.
  explicit CppCPU(const DeviceSpec& spec);
  ~CppCPU() override;

  DeviceInfo info() const override;

 private:
  std::unique_ptr<internal::Memory> Allocate(Place place, size_t size) override;
  std::shared_ptr<internal::Lane> MakeLane(bool is_default) override;
  void Prepare(internal::Op&& op, internal::Plan& plan) override;

  size_t packed_limit_;  // The spec's packed_weights, in bytes.
};

}  // namespace cleat
