// cleat's devices under SINGA's names, for code that was written against SINGA's device interface.
#pragma once

#include "cleat/cpp_cpu.h"
#include "cleat/opencl_device.h"
#include "singa/proto/core.pb.h"

namespace singa {

using cleat::Block;
using cleat::Context;
using cleat::CppCPU;
using cleat::Device;
using cleat::OpenclDevice;

}  // namespace singa
