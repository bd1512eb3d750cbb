#include "interpreter.h"

#include <atomic>
#include <chrono>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "cleat/error.h"
#include "cleat/log.h"
#include "cleat/stream.h"

namespace cleat::python {
namespace {

// Never destroyed, since cleat's threads may outlive the interpreter.
struct Tasks {
  std::mutex mutex;
  std::vector<std::function<void()>> waiting;
  std::atomic<bool> has_any = false;
  bool is_closed = false;
}& tasks = *new Tasks;

std::atomic<int> threads_inside = 0;
unsigned long main_thread = 0;
void (*finish_devices)() = nullptr;

void RunTask(const std::function<void()>& task) noexcept {
  const nb::error_scope in_flight;
  try {
    task();
  } catch (nb::python_error& error) {
    error.discard_as_unraisable("cleat");
  }
}

void RunWaitingTasks() {
  if (!tasks.has_any) return;
  std::unique_lock lock(tasks.mutex);
  const std::vector<std::function<void()>> taken = std::exchange(tasks.waiting, {});
  tasks.has_any = false;
  lock.unlock();
  for (const std::function<void()>& task : taken) RunTask(task);
}

// During shutdown, Python unwinds a daemon thread that asks for the GIL. That would abort in the
// first destructor, so the thread stays here. `enter` calls only C.
template <typename Enter>
auto EnterPython(const Enter& enter) noexcept {
  try {
    return enter();
  } catch (...) {
    for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
  }
}

void CheckSignals() {
  if (PyThread_get_thread_ident() != main_thread || HoldsGil()) return;
  const WithGil held;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void LogToPython(LogLevel level, std::string_view text) {
  RunWithGil([level, message = std::string(text)] {
    const nb::object logger = nb::module_::import_("logging").attr("getLogger")("cleat");
    logger.attr(level == LogLevel::kWarning ? "warning" : "info")(
        "%s", nb::bytes(message.data(), message.size()).attr("decode")("utf-8", "replace"));
  });
}

void BeforeShutdown() {
  SetInterruptCheck(nullptr);
  SetLogHandler({});
  RunWaitingTasks();
  const std::lock_guard lock(tasks.mutex);
  tasks.is_closed = true;
}

// A daemon thread may still be computing, in libraries that are about to be unloaded.
void AfterShutdown() {
  while (threads_inside > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  std::thread(finish_devices).join();  // This thread may be in a recording, and unable to wait.
}

// The other threads, and the devices' own, exist only in the parent.
void AfterFork() {
  main_thread = PyThread_get_thread_ident();
  threads_inside = 0;
  finish_devices = [] {};
}

}  // namespace

WithoutGil::WithoutGil() {
  ++threads_inside;
  state_ = PyEval_SaveThread();
}

WithoutGil::~WithoutGil() {
  --threads_inside;
  EnterPython([&] { PyEval_RestoreThread(state_); });
  RunWaitingTasks();
}

WithGil::WithGil() {
  --threads_inside;
  state_ = EnterPython(PyGILState_Ensure);
}

WithGil::~WithGil() {
  ++threads_inside;
  PyGILState_Release(state_);
}

nb::object CallPython(nb::handle function, nb::handle argument) {
  PyObject* result =
      EnterPython([&] { return PyObject_CallOneArg(function.ptr(), argument.ptr()); });
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

bool HoldsGil() { return Py_IsInitialized() != 0 && PyGILState_Check() != 0; }

void RunWithGil(std::function<void()> task) {
  if (HoldsGil()) return RunTask(task);
  const std::lock_guard lock(tasks.mutex);
  if (tasks.is_closed) return;
  tasks.waiting.push_back(std::move(task));
  if (tasks.has_any.exchange(true)) return;
  Py_AddPendingCall([](void*) { return RunWaitingTasks(), 0; }, nullptr);
}

ExclusiveUse::ExclusiveUse(bool& is_in_use, const char* what) : is_in_use_(is_in_use) {
  if (std::exchange(is_in_use, true)) {
    throw InvalidArgument(std::string(what) + ": another thread is using it");
  }
}

void JoinInterpreter(void (*finish)()) {
  using nb::module_;
  finish_devices = finish;
  main_thread =
      nb::cast<unsigned long>(module_::import_("threading").attr("main_thread")().attr("ident"));
  SetInterruptCheck(CheckSignals);
  SetLogHandler(LogToPython);
  module_::import_("atexit").attr("register")(nb::cpp_function(BeforeShutdown));
  module_::import_("os").attr("register_at_fork")(nb::arg("after_in_child") =
                                                      nb::cpp_function(AfterFork));
  Py_AtExit(AfterShutdown);
}

}  // namespace cleat::python
