// Raw blocks under SINGA's names: to an OpenCL device and back.
#include <singa/core/device.h>

#include <cstdio>

#ifndef USE_OPENCL
#error "cleat::singa defines USE_OPENCL"
#endif

int main() {
  singa::CppCPU host;
  singa::OpenclDevice device;
  singa::Block* on_host = host.NewBlock(6);
  singa::Block* on_device = device.NewBlock(6);

  device.CopyDataFromHostPtr(on_device, "hello", 6);
  device.CopyDataToFrom(on_host, on_device, 6, singa::kDeviceToHost);
  host.Exec([=](singa::Context*) { std::puts(static_cast<const char*>(on_host->data())); },
            {on_host}, {});
}
// Prints: hello
