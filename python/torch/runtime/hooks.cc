// What PyTorch's accelerator interface, and the Python module `torch.cleat`, ask of the device.
#include <ATen/core/Tensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <torch/library.h>

#include "runtime/allocators.h"
#include "runtime/devices.h"
#include "runtime/generator.h"

namespace cleat::glue {
namespace {

class Hooks final : public at::PrivateUse1HooksInterface {
 public:
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }  // At the least, there is the CPU backend.
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
  c10::DeviceIndex deviceCount() const override { return DeviceCount(); }
  c10::DeviceIndex getCurrentDevice() const override { return CurrentIndex(); }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex index) const override {
    return DefaultGenerator(index);
  }

  at::Generator getNewGenerator(c10::DeviceIndex index) const override {
    return NewGenerator(index);
  }

  c10::Allocator* getPinnedMemoryAllocator() const override { return PinnedAllocator(); }
  bool isPinnedPtr(const void* data) const override { return PinnedLocationOf(data).has_value(); }

  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t size) const override {
    ResizeStorage(storage, size);
  }
};

// Ops in place of a Python extension, so that the build needs no headers of Python's.
TORCH_LIBRARY_FRAGMENT(cleat, library) {
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  library.def("device_count", [] { return int64_t{DeviceCount()}; });
  library.def("seed_all", [](int64_t seed) { SeedDefaultGenerators(seed); });
  library.def("device_name", [](int64_t index) {
    return DeviceAt(static_cast<c10::DeviceIndex>(index)).info().name;
  });
  library.def("default_generator",
              [](int64_t index) { return DefaultGenerator(static_cast<c10::DeviceIndex>(index)); });
}

}  // namespace
}  // namespace cleat::glue
