#include <cstring>

#include "cleat/version.h"
#include "objects.h"

namespace cleat::python {
namespace {

// The latest translator is tried first, so base classes go first.
template <typename Exception>
void Translate(const char* name) {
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
      nb::getattr(nb::module_::import_("cleat._errors"), name).release().ptr());
}

}  // namespace

NB_MODULE(_core, module) {
  module.doc() = "cleat's C++ API, as the rest of the package needs it. Private.";
  module.attr("version") = CLEAT_VERSION_STRING;
  nb::set_leak_warnings(false);  // A daemon thread's tensors are never freed.
  JoinInterpreter(FinishDevices);
  Translate<Error>("Error");
  Translate<InvalidArgument>("InvalidArgument");
  Translate<OutOfRange>("OutOfRange");
  Translate<OutOfMemory>("OutOfMemory");
  Translate<Unsupported>("Unsupported");
  Translate<DeviceFailure>("DeviceFailure");
  BindDevices(module);
  BindTensor(module);
  BindSubmission(module);
  BindFunctions(module);
  BindLayers(module);
  BindExchange(module);
  BindOptimizers(module);
  BindDist(module);
  BindTuning(module);
  BindJob(module);
}

}  // namespace cleat::python
