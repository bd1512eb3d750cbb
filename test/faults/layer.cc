// An OpenCL layer that passes every call on to the real driver, except the one that it is to fail.
// Retaining and releasing never fail, since nobody could recover from that; they are counted.
#include <CL/cl_layer.h>

#include <algorithm>
#include <cstring>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "faults/control.h"

extern "C" {
cleat::test::FaultControl cleat_faults;
}

namespace {

cl_icd_dispatch driver;
cl_icd_dispatch ours;

bool Fails(const char* name) {
  const int64_t number = cleat_faults.calls++;
  const int64_t first = cleat_faults.fail_at;
  if (number == first) cleat_faults.failed = name;
  return number == first || (cleat_faults.is_loss && first >= 0 && number > first);
}

std::atomic<int64_t> buffer_bytes = 0;  // Once for each reference.

void CountBytesOf(cl_mem buffer, int change) {
  size_t size = 0;
  driver.clGetMemObjectInfo(buffer, CL_MEM_SIZE, sizeof size, &size, nullptr);
  buffer_bytes += change * static_cast<int64_t>(size);
}

// 1 if this is a place for a new event.
int EventsIn(cl_event* place) { return place != nullptr ? 1 : 0; }
int EventsIn(auto) { return 0; }

template <auto kEntry>
const char* name_of = nullptr;

template <auto kEntry, typename Result, typename... Args>
Result Failing(Args... args) {
  const std::string_view name = name_of<kEntry>;
  if (Fails(name.data())) {
    // A lost device touches no more memory, so this one has to end its work before it says so.
    if (cleat_faults.is_loss && (name == "clFinish" || name == "clWaitForEvents")) {
      (driver.*kEntry)(args...);
    }
    if constexpr (std::is_pointer_v<Result>) {
      cl_int* status = std::get<sizeof...(Args) - 1>(std::tuple(args...));
      if (status != nullptr) *status = CL_OUT_OF_RESOURCES;
      return nullptr;
    } else {
      return CL_OUT_OF_RESOURCES;
    }
  }
  if constexpr (std::is_same_v<Result, cl_int>) {
    const bool is_command = name == "clEnqueueNDRangeKernel" || name == "clEnqueueFillBuffer";
    if (is_command && buffer_bytes > cleat_faults.room) return CL_MEM_OBJECT_ALLOCATION_FAILURE;
  }
  const Result result = (driver.*kEntry)(args...);
  if constexpr (std::is_same_v<Result, cl_mem>) CountBytesOf(result, 1);
  if (std::is_pointer_v<Result> == (result != Result{})) {
    constexpr bool kIsCounted =
        std::is_same_v<Result, cl_mem> || std::is_same_v<Result, cl_command_queue>;
    cleat_faults.references += (EventsIn(args) + ... + (kIsCounted ? 1 : 0));
  }
  return result;
}

template <auto kEntry, typename Result, typename... Args>
void Intercept(Result (*&entry)(Args...), const char* name) {
  name_of<kEntry> = name;
  entry = Failing<kEntry, Result, Args...>;
}

template <auto kEntry, int kChange>
void Count() {
  ours.*kEntry = [](auto object) -> cl_int {
    cleat_faults.references += kChange;
    if constexpr (std::is_same_v<decltype(object), cl_mem>) CountBytesOf(object, kChange);
    return (driver.*kEntry)(object);
  };
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cl_int clGetLayerInfo(cl_layer_info name, size_t size, void* value, size_t* size_out) {
  const cl_layer_api_version version = CL_LAYER_API_VERSION_100;
  if (name != CL_LAYER_API_VERSION || (value != nullptr && size < sizeof version))
    return CL_INVALID_VALUE;
  if (value != nullptr) std::memcpy(value, &version, sizeof version);
  if (size_out != nullptr) *size_out = sizeof version;
  return CL_SUCCESS;
}

cl_int clInitLayer(cl_uint entries, const cl_icd_dispatch* target, cl_uint* entries_out,
                   const cl_icd_dispatch** layer) {
  *entries_out = std::min<cl_uint>(entries, sizeof driver / sizeof(void*));
  std::memcpy(&driver, target, *entries_out * sizeof(void*));
  ours = driver;
  *layer = &ours;
#define CLEAT_MAY_FAIL(call) Intercept<&cl_icd_dispatch::call>(ours.call, #call)
  CLEAT_MAY_FAIL(clBuildProgram);
  CLEAT_MAY_FAIL(clCreateBuffer);
  CLEAT_MAY_FAIL(clCreateCommandQueue);
  CLEAT_MAY_FAIL(clCreateContext);
  CLEAT_MAY_FAIL(clCreateKernel);
  CLEAT_MAY_FAIL(clCreateProgramWithBinary);
  CLEAT_MAY_FAIL(clCreateProgramWithSource);
  CLEAT_MAY_FAIL(clEnqueueBarrierWithWaitList);
  CLEAT_MAY_FAIL(clEnqueueCopyBuffer);
  CLEAT_MAY_FAIL(clEnqueueFillBuffer);
  CLEAT_MAY_FAIL(clEnqueueMapBuffer);
  CLEAT_MAY_FAIL(clEnqueueMarkerWithWaitList);
  CLEAT_MAY_FAIL(clEnqueueNDRangeKernel);
  CLEAT_MAY_FAIL(clEnqueueReadBuffer);
  CLEAT_MAY_FAIL(clEnqueueUnmapMemObject);
  CLEAT_MAY_FAIL(clEnqueueWriteBuffer);
  CLEAT_MAY_FAIL(clFinish);
  CLEAT_MAY_FAIL(clFlush);
  CLEAT_MAY_FAIL(clGetCommandQueueInfo);
  CLEAT_MAY_FAIL(clGetDeviceIDs);
  CLEAT_MAY_FAIL(clGetDeviceInfo);
  CLEAT_MAY_FAIL(clGetEventInfo);
  CLEAT_MAY_FAIL(clGetKernelArgInfo);
  CLEAT_MAY_FAIL(clGetKernelInfo);
  CLEAT_MAY_FAIL(clGetKernelWorkGroupInfo);
  CLEAT_MAY_FAIL(clGetMemObjectInfo);
  CLEAT_MAY_FAIL(clGetPlatformIDs);
  CLEAT_MAY_FAIL(clGetPlatformInfo);
  CLEAT_MAY_FAIL(clGetProgramInfo);
  CLEAT_MAY_FAIL(clSetKernelArg);
  CLEAT_MAY_FAIL(clWaitForEvents);
#undef CLEAT_MAY_FAIL
  Count<&cl_icd_dispatch::clRetainCommandQueue, 1>();
  Count<&cl_icd_dispatch::clRetainEvent, 1>();
  Count<&cl_icd_dispatch::clRetainMemObject, 1>();
  Count<&cl_icd_dispatch::clReleaseCommandQueue, -1>();
  Count<&cl_icd_dispatch::clReleaseEvent, -1>();
  Count<&cl_icd_dispatch::clReleaseMemObject, -1>();
  return CL_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
