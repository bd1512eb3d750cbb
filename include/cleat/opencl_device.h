#pragma once

#include "cleat/device.h"

struct _cl_context;  // NOLINT(bugprone-reserved-identifier): OpenCL's name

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

  // Works in your context, with your in-order queue as its default stream, and retains both. The
  // spec's choice of device is ignored. Your own commands on cleat's blocks belong in an Exec.
  OpenclDevice(_cl_context* context, _cl_command_queue* queue);
  OpenclDevice(_cl_context* context, _cl_command_queue* queue, const DeviceSpec& spec);

  ~OpenclDevice() override;

  _cl_context* context() const;
  using Device::context;

  // A kDevice block over the whole of your buffer, which is of this context and is retained. It
  // does not count towards the memory limit. `release` is as for BorrowBlock; without one,
  // FreeBlock waits for the work on it.
  Block* WrapBuffer(_cl_mem* buffer, std::function<void()> release = {});

  DeviceInfo info() const override;

 private:
  friend struct internal::opencl::Backend;

  explicit OpenclDevice(std::unique_ptr<internal::opencl::Backend> backend);

  std::unique_ptr<internal::Memory> Allocate(Place place, size_t size) override;
  std::shared_ptr<internal::Lane> MakeLane(bool is_default) override;
  void Prepare(internal::Op&& op, internal::Plan& plan) override;
  bool MayRefuse(const internal::Op& op) const override;

  std::unique_ptr<internal::opencl::Backend> backend_;
};

}  // namespace cleat
