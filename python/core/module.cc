#include <cstring>

#include "objects.h"

namespace cleat::python {
namespace {

// Also derives from the built-in exception that a Python programmer would catch.
template <typename Exception>
nb::object BindError(nb::module_& module, const char* name, const char* doc,
                     const nb::tuple& bases) {
  const std::string full_name = std::string("cleat.") + name;
  nb::object type =
      nb::steal(PyErr_NewExceptionWithDoc(full_name.c_str(), doc, bases.ptr(), nullptr));
  if (!type.is_valid()) throw nb::python_error();
  module.attr(name) = type;
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* python_type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Exception& error) {
          // A message may quote a file, which need not be UTF-8.
          const nb::object message =
              nb::steal(PyUnicode_DecodeUTF8(error.what(), std::strlen(error.what()), "replace"));
          PyErr_SetObject(static_cast<PyObject*>(python_type), message.ptr());
        }
      },
      type.inc_ref().ptr());
  return type;
}

// The latest translator is tried first, so base classes go first.
void BindErrors(nb::module_& module) {
  using nb::handle, nb::make_tuple;
  const nb::object error = BindError<Error>(module, "Error", "The base of cleat's exceptions.",
                                            make_tuple(handle(PyExc_RuntimeError)));
  const nb::object invalid = BindError<InvalidArgument>(
      module, "InvalidArgument", "A `ValueError`: an argument, spec or file is wrong.",
      make_tuple(error, handle(PyExc_ValueError)));
  BindError<OutOfRange>(module, "OutOfRange",
                        "An `IndexError`: an axis, index or label is out of range.",
                        make_tuple(invalid, handle(PyExc_IndexError)));
  BindError<OutOfMemory>(module, "OutOfMemory", "A `MemoryError`: a tensor does not fit.",
                         make_tuple(error, handle(PyExc_MemoryError)));
  BindError<Unsupported>(module, "Unsupported",
                         "A `NotImplementedError`: this machine or device cannot do it.",
                         make_tuple(error, handle(PyExc_NotImplementedError)));
  BindError<DeviceFailure>(module, "DeviceFailure",
                           "A driver call, a kernel build or queued work failed.",
                           make_tuple(error));
}

}  // namespace

NB_MODULE(_core, module) {
  module.doc() = "cleat's C++ API, as the rest of the package needs it. Private.";
  module.attr("version") = CLEAT_VERSION;
  nb::set_leak_warnings(false);  // A daemon thread's tensors are never freed.
  JoinInterpreter(FinishDevices);
  BindErrors(module);
  BindDevices(module);
  BindTensor(module);
  BindSubmission(module);
  BindFunctions(module);
  BindExchange(module);
  BindOptimizers(module);
}

}  // namespace cleat::python
