#pragma once

#include <optional>

#include "cleat/dtype.h"

namespace cleat {

namespace internal {

struct Footprint;
class Recorder;
struct ScopedStream;
class WorkScope;

// The innermost of each kind. Plain pointers stay usable while a global device is destroyed.
struct EnteredScopes {
  Recorder* recorder = nullptr;
  const Footprint* recorded = nullptr;  // The recorder's, for the layers below it.
  ScopedStream* stream = nullptr;
  WorkScope* work = nullptr;
};

}  // namespace internal

// Where a sequence of random numbers stands.
struct RandState {
  uint64_t seed = 0;
  uint64_t draws = 0;  // Functions that have drawn some since the seed was set.
};

// All that a thread has entered: a recording, streams, an Exec, and the settings below. A copy of
// it lets another thread go on in the first one's place, as a framework's backward thread must.
class ThreadContext {
 public:
  static ThreadContext& Current();

  // That of the innermost ArithmeticScope.
  std::optional<DType> arithmetic() const { return arithmetic_; }

  bool is_grad_enabled = true;  // See NoGradScope.

  // The types in which a front end with autocast, such as the Python package, has matmuls and
  // convolutions take their operands. It does the casting; C++ functions never do.
  std::optional<DType> cpu_autocast;
  std::optional<DType> opencl_autocast;

  // For a front end with generators of its own. While it is set, random ops draw from it, and count
  // its draws up as they are submitted, instead of the device's. Only a Routine records such ops.
  std::optional<RandState> rand_state;

  uint64_t profile_tag = 0;  // For a profiler of your own, to tell whose work a record is.

  internal::EnteredScopes scopes;

 private:
  friend class ArithmeticScope;

  std::optional<DType> arithmetic_;
};

// While it lives, this thread has `context` in place of its own. The scopes that `context` was
// copied under must outlive it, and a recording or an Exec serves one thread at a time.
class ThreadContextScope {
 public:
  explicit ThreadContextScope(const ThreadContext& context);
  ThreadContextScope(const ThreadContextScope&) = delete;
  ThreadContextScope& operator=(const ThreadContextScope&) = delete;
  ~ThreadContextScope();

 private:
  ThreadContext own_;
};

// While it lives, math on floating-point elements that this thread submits is computed in `dtype`,
// kF32 or kF64, however they are stored; with std::nullopt, in the default type again. So are the
// gradients of tensors, whenever Backward is called. Results keep their types. Copies and random
// numbers are unaffected.
class ArithmeticScope {
 public:
  explicit ArithmeticScope(std::optional<DType> dtype);
  ArithmeticScope(const ArithmeticScope&) = delete;
  ArithmeticScope& operator=(const ArithmeticScope&) = delete;
  ~ArithmeticScope();

 private:
  std::optional<DType> outer_;
};

// The type in which this thread computes on elements of `storage`: that of its ArithmeticScope, or
// else ArithmeticFor(storage).
DType ArithmeticOf(DType storage);

}  // namespace cleat
