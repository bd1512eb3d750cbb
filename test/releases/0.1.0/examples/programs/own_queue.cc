// cleat inside a program that already has its own OpenCL context, queue and buffer.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <cleat/cleat.h>

#include <array>
#include <cstdio>

int main() {
  cl_platform_id platform = nullptr;
  cl_device_id id = nullptr;
  if (clGetPlatformIDs(1, &platform, nullptr) != CL_SUCCESS ||
      clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &id, nullptr) != CL_SUCCESS) {
    std::fputs("The first OpenCL platform has no device.\n", stderr);
    return 1;
  }
  cl_context context = clCreateContext(nullptr, 1, &id, nullptr, nullptr, nullptr);
  cl_command_queue queue = clCreateCommandQueue(context, id, 0, nullptr);
  std::array<float, 3> values = {-1, 2, -3};
  cl_mem buffer =
      clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof values, values.data(), nullptr);

  const auto device = std::make_shared<cleat::OpenclDevice>(context, queue);
  const auto x =
      cleat::Tensor::OverBlock(device, device->WrapBuffer(buffer), {3}, cleat::DType::kF32);
  Relu(x, x);

  // The queue is cleat's default stream, so this read follows the Relu.
  clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof values, values.data(), 0, nullptr, nullptr);
  std::printf("%g %g %g\n", values[0], values[1], values[2]);

  // The device holds references of its own.
  clReleaseMemObject(buffer);
  clReleaseCommandQueue(queue);
  clReleaseContext(context);
}
// Prints: 0 2 0
