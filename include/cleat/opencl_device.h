#pragma once

#include "cleat/device.h"

namespace cleat {

namespace internal::opencl {
struct Backend;
}  // namespace internal::opencl

// A device of any installed OpenCL driver, version 1.2 or later.
class OpenclDevice final : public Device {
 public:
  // Opens "opencl:0". Throws Unsupported, saying what to install, if there is no OpenCL device.
  OpenclDevice();

  // Throws InvalidArgument if `spec` is wrong, names another backend or matches no device.
  explicit OpenclDevice(const DeviceSpec& spec);

  ~OpenclDevice() override;

  DeviceInfo info() const override;

 private:
  explicit OpenclDevice(std::unique_ptr<internal::opencl::Backend> backend);

  std::unique_ptr<internal::Memory> Allocate(Place place, size_t size) override;
  std::shared_ptr<internal::Lane> MakeLane(bool is_default) override;
  void Prepare(const internal::Op& op, internal::Plan& plan) override;

  std::unique_ptr<internal::opencl::Backend> backend_;
};

}  // namespace cleat
