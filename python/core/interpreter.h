// How cleat and the interpreter share threads.
//
// Any call may wait, for a compiler if not for a device, so calls run without the GIL. cleat's own
// threads never take it: one of them may be what the thread that holds it is waiting for, and the
// interpreter ends threads that ask for it during shutdown. They leave their Python work for later.
#pragma once

#include <nanobind/nanobind.h>

#include <functional>
#include <memory>
#include <utility>

namespace cleat::python {

namespace nb = nanobind;

// While it lives, this thread does not hold the GIL.
class WithoutGil {
 public:
  WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* state_;
};

inline constexpr nb::call_guard<WithoutGil> kWithoutGil;

// Lets a thread inside WithoutGil call Python.
class WithGil {
 public:
  WithGil();
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil();

 private:
  PyGILState_STATE state_;
};

// function(argument), with the GIL. Unlike a plain call, it lets a daemon thread end at shutdown
// without running its destructors.
nb::object CallPython(nb::handle function, nb::handle argument);

bool HoldsGil();

// Runs `task` with the GIL: now if this thread has it, else soon, or never if Python is ending.
void RunWithGil(std::function<void()> task);

// Shares something that holds Python objects, so that any thread may drop it.
template <typename T>
std::shared_ptr<T> DroppedWithGil(T value) {
  return {new T(std::move(value)), [](T* owned) { RunWithGil([=] { delete owned; }); }};
}

// Shares something whose destructor waits for work.
template <typename T>
std::shared_ptr<T> DroppedWithoutGil(std::shared_ptr<T> owner) {
  T* const pointer = owner.get();
  return {pointer, [owner = std::move(owner)](T*) mutable {
            if (!HoldsGil()) return owner.reset();
            const WithoutGil released;
            owner.reset();
          }};
}

// For what C++ leaves to one thread at a time: a second caller gets an error instead of a race.
// Make it and drop it with the GIL.
class ExclusiveUse {
 public:
  ExclusiveUse(bool& is_in_use, const char* what);
  ExclusiveUse(const ExclusiveUse&) = delete;
  ExclusiveUse& operator=(const ExclusiveUse&) = delete;
  ~ExclusiveUse() { is_in_use_ = false; }

 private:
  bool& is_in_use_;
};

// Connects Ctrl-C and the log. `finish` is called at exit, once no thread is inside cleat.
void JoinInterpreter(void (*finish)());

}  // namespace cleat::python
