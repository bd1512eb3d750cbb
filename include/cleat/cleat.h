// All of cleat::cleat.
#pragma once

#include "cleat/cpp_cpu.h"
#include "cleat/device.h"
#include "cleat/error.h"
#include "cleat/fault_watch.h"
#include "cleat/files.h"
#include "cleat/functions.h"
#include "cleat/images.h"
#include "cleat/kernel.h"
#include "cleat/log.h"
#include "cleat/mirror.h"
#include "cleat/opencl_device.h"
#include "cleat/platform.h"
#include "cleat/sequence.h"
#include "cleat/stream.h"
#include "cleat/tensor.h"
#include "cleat/transformers.h"
