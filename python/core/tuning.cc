#include <nanobind/stl/variant.h>

#include "cleat/tune.h"
#include "objects.h"

namespace cleat::python {
namespace {

// Drivers' names and logs need not be UTF-8.
nb::object TextOf(const std::string& text) {
  return nb::bytes(text.data(), text.size()).attr("decode")("utf-8", "replace");
}

// The fields of _tuning.py's TuneResult.
nb::dict FieldsOf(const TuneResult& result) {
  nb::list matmuls;
  for (const auto& [name, before, after, before_us, after_us] : result.matmuls) {
    matmuls.append(nb::make_tuple(name, before, after, before_us, after_us));
  }
  nb::list rejections;
  for (const std::string& rejection : result.rejections) rejections.append(TextOf(rejection));
  nb::dict fields;
  fields["device"] = TextOf(result.device);
  fields["table"] = nb::bytes(result.table.data(), result.table.size());
  fields["matmuls"] = matmuls;
  fields["rejections"] = rejections;
  fields["kernels_tried"] = result.kernels_tried;
  fields["has_ratings"] = result.has_ratings;
  fields["is_final"] = result.is_final;
  fields["seconds"] = result.seconds;
  return fields;
}

nb::dict TuneFor(const DeviceObject& self, const std::variant<DType, MatMulShapes>& subject,
                 double seconds, const nb::callable& progress) {
  const TuneOptions options{seconds, [&](const TuneResult& so_far) {
                              const WithGil held;
                              return CallPython(progress, FieldsOf(so_far)).ptr() == Py_True;
                            }};
  return FieldsOf(std::visit(
      [&](const auto& held) {
        const WithoutGil released;
        return Tune(self.device, held, options);
      },
      subject));
}

}  // namespace

void BindTuning(nb::module_& module) {
  nb::class_<MatMulShapes>(module, "MatMulShapes").def_static("recorded", MatMulShapes::Recorded);
  module.def("tune", TuneFor);
}

}  // namespace cleat::python
