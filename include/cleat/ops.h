// Stateless forward and backward math on views, for a trainer with its own tensors and its own
// tape. docs/own-trainer.md walks through one.
//
// Every op submits its work and returns without waiting. It is ordered, recordable and fusable like
// all work on a Device, and it allocates nothing but scratch. An op means what the tensor function
// of its name does.
//
// After the device come the inputs, the outputs and the settings. Several inputs or outputs are a
// struct, in which optional ones are left out. An output that is left out is not stored, and
// mostly not computed.
//
// Operands have any strides. Unless the op says otherwise, an output has the result's shape and any
// floating-point type, and its range of addresses meets no other operand's. Halves are computed in
// f32, and see ArithmeticScope. A wrong shape, type or device throws InvalidArgument before
// anything is written.
#pragma once

#include "cleat/ops/activations.h"
#include "cleat/ops/attention.h"
#include "cleat/ops/batch_norm.h"
#include "cleat/ops/conv.h"
#include "cleat/ops/copy.h"
#include "cleat/ops/cross_entropy.h"
#include "cleat/ops/faults.h"
#include "cleat/ops/group_norm.h"
#include "cleat/ops/index.h"
#include "cleat/ops/map.h"
#include "cleat/ops/masks.h"
#include "cleat/ops/matmul.h"
#include "cleat/ops/norm.h"
#include "cleat/ops/pooling.h"
#include "cleat/ops/random.h"
#include "cleat/ops/recurrent.h"
#include "cleat/ops/reduce.h"
#include "cleat/ops/resample.h"
#include "cleat/ops/rounding.h"
#include "cleat/ops/scan.h"
#include "cleat/ops/softmax.h"
#include "cleat/ops/sort.h"
#include "cleat/thread_context.h"
