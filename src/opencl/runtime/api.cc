#include "opencl/runtime/api.h"

#include "base/require.h"

namespace cleat::internal::opencl {

std::string StatusName(cl_int status) {
#define CLEAT_STATUS(name) \
  case name:               \
    return fmt::format(#name " ({})", status)
  switch (status) {
    CLEAT_STATUS(CL_DEVICE_NOT_FOUND);
    CLEAT_STATUS(CL_DEVICE_NOT_AVAILABLE);
    CLEAT_STATUS(CL_COMPILER_NOT_AVAILABLE);
    CLEAT_STATUS(CL_MEM_OBJECT_ALLOCATION_FAILURE);
    CLEAT_STATUS(CL_OUT_OF_RESOURCES);
    CLEAT_STATUS(CL_OUT_OF_HOST_MEMORY);
    CLEAT_STATUS(CL_BUILD_PROGRAM_FAILURE);
    CLEAT_STATUS(CL_MAP_FAILURE);
    CLEAT_STATUS(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
    CLEAT_STATUS(CL_INVALID_VALUE);
    CLEAT_STATUS(CL_INVALID_DEVICE);
    CLEAT_STATUS(CL_INVALID_CONTEXT);
    CLEAT_STATUS(CL_INVALID_COMMAND_QUEUE);
    CLEAT_STATUS(CL_INVALID_MEM_OBJECT);
    CLEAT_STATUS(CL_INVALID_BINARY);
    CLEAT_STATUS(CL_INVALID_BUILD_OPTIONS);
    CLEAT_STATUS(CL_INVALID_KERNEL_NAME);
    CLEAT_STATUS(CL_INVALID_ARG_INDEX);
    CLEAT_STATUS(CL_INVALID_ARG_VALUE);
    CLEAT_STATUS(CL_INVALID_ARG_SIZE);
    CLEAT_STATUS(CL_INVALID_KERNEL_ARGS);
    CLEAT_STATUS(CL_INVALID_WORK_GROUP_SIZE);
    CLEAT_STATUS(CL_INVALID_WORK_ITEM_SIZE);
    CLEAT_STATUS(CL_INVALID_EVENT_WAIT_LIST);
    CLEAT_STATUS(CL_INVALID_OPERATION);
    CLEAT_STATUS(CL_INVALID_BUFFER_SIZE);
    CLEAT_STATUS(CL_INVALID_GLOBAL_WORK_SIZE);
    default:
      return fmt::format("status {}", status);
  }
#undef CLEAT_STATUS
}

cl_int StatusOf(const cl::Event& event) {
  cl_int state = CL_COMPLETE;
  const cl_int status = event.getInfo(CL_EVENT_COMMAND_EXECUTION_STATUS, &state);
  return status != CL_SUCCESS ? status : state;
}

// clFinish reports success after a failed command, and drivers differ in whether the wait or the
// event tells, so both are asked.
cl_int WaitForOutcome(const cl::Event& event) {
  const cl_int waited = event.wait();
  // If it was the call that failed, the work goes on, and its memory is not free yet.
  if (waited != CL_SUCCESS) event.wait();
  const cl_int state = StatusOf(event);
  return state < 0 ? state : waited;
}

void ThrowStatus(cl_int status, std::string_view call) {
  // Most drivers allocate at a buffer's first use, so any call can run out of memory.
  if (status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY) {
    Fail<OutOfMemory>("{} ran out of memory: {}", call, StatusName(status));
  }
  Fail<DeviceFailure>("{} failed: {}", call, StatusName(status));
}

}  // namespace cleat::internal::opencl
