#include "opencl/programs/kernel_parameters.h"

#include <algorithm>
#include <sstream>

#include "opencl/programs/known_case.h"
#include "opencl/programs/program_build.h"
#include "opencl/runtime/errors.h"
#include "opencl/runtime/runtime.h"

namespace cleat::internal::opencl {
namespace {

using enum NumberType::Kind;

struct BuiltInType {
  std::string name;
  NumberType number;
  size_t size;
};

std::vector<BuiltInType> BuiltInTypes() {
  std::vector<BuiltInType> types = {{"bool", {kUnsigned, 1}, 1}};
  for (const auto& [name, number] :
       std::initializer_list<std::pair<const char*, NumberType>>{{"half", {kFloat, 2}},
                                                                 {"float", {kFloat, 4}},
                                                                 {"double", {kFloat, 8}},
                                                                 {"char", {kSigned, 1}},
                                                                 {"short", {kSigned, 2}},
                                                                 {"int", {kSigned, 4}},
                                                                 {"long", {kSigned, 8}},
                                                                 {"uchar", {kUnsigned, 1}},
                                                                 {"ushort", {kUnsigned, 2}},
                                                                 {"uint", {kUnsigned, 4}},
                                                                 {"ulong", {kUnsigned, 8}}}) {
    types.push_back({name, number, number.size});
    for (const int width : {2, 3, 4, 8, 16}) {
      types.push_back(
          {name + std::to_string(width), number, number.size * (width == 3 ? 4 : width)});
    }
  }
  return types;
}

// Empty if the driver does not tell.
std::vector<KernelParameter> AskDriver(const cl::Kernel& kernel, cl_uint count) {
  std::vector<KernelParameter> parameters;
  for (cl_uint i = 0; i < count; ++i) {
    cl_int status = CL_SUCCESS;
    const auto space = kernel.getArgInfo<CL_KERNEL_ARG_ADDRESS_QUALIFIER>(i, &status);
    std::string type;
    if (status == CL_SUCCESS) type = kernel.getArgInfo<CL_KERNEL_ARG_TYPE_NAME>(i, &status);
    if (status != CL_KERNEL_ARG_INFO_NOT_AVAILABLE) Check(status, "clGetKernelArgInfo");
    if (type.empty()) return {};
    parameters.push_back(
        {type, space != CL_KERNEL_ARG_ADDRESS_PRIVATE, space == CL_KERNEL_ARG_ADDRESS_LOCAL});
  }
  return parameters;
}

// The driver gives a typedef's own name, and only the compiler knows what that stands for. So a
// kernel is added to the source, which stores each type's place among `types`, or -1, and its size.
void AskCompiler(const Backend& backend, ProgramSource source,
                 const std::vector<KernelParameter*>& unknown,
                 const std::vector<BuiltInType>& types) {
  source.text += "\n#define CLEAT_PLACE_OF(T)";
  for (size_t i = 0; i < types.size(); ++i) {
    const auto& [name, number, size] = types[i];
    // These need extensions.
    if (number == NumberType{kFloat, 2} && size > 2) continue;
    if (number == NumberType{kFloat, 8} && !backend.device.has_f64) continue;
    source.text += fmt::format(" __builtin_types_compatible_p(T, {}) ? {} :", name, i);
  }
  source.text += " -1\n__kernel void cleat_describe_types(__global int* cleat_facts) {\n";
  for (const KernelParameter* parameter : unknown) {
    const std::string& type = parameter->type;
    source.text += fmt::format("*cleat_facts++ = CLEAT_PLACE_OF({}); *cleat_facts++ = {};\n",
                               !parameter->is_pointer ? type
                               : type.ends_with('*')  ? type.substr(0, type.size() - 1)
                                                      : fmt::format("__typeof__(*({})0)", type),
                               parameter->is_pointer ? "0" : fmt::format("sizeof({})", type));
  }
  source.text += "}\n";

  const KnownTensor answers(backend, View::Packed(nullptr, DType::kI32, {std::ssize(unknown), 2}));
  KernelCall call(backend.Kernel("types " + source.options + source.text, "cleat_describe_types",
                                 [&] { return source; }));
  RunOnServiceQueue(backend, call.With(answers.view()));
  const Values facts = answers.Read();
  for (size_t i = 0; i < unknown.size(); ++i) {
    if (facts[2 * i] >= 0) unknown[i]->number = types.at(static_cast<size_t>(facts[2 * i])).number;
    unknown[i]->size = static_cast<size_t>(facts[2 * i + 1]);
  }
}

void FindNumberTypes(const Backend& backend, const ProgramSource& source,
                     std::vector<KernelParameter>& parameters) {
  const std::vector<BuiltInType> types = BuiltInTypes();
  std::vector<KernelParameter*> unknown;
  for (KernelParameter& parameter : parameters) {
    const std::string name = parameter.type.substr(0, parameter.type.find('*'));
    if (const auto type = std::ranges::find(types, name, &BuiltInType::name); type != types.end()) {
      parameter.number = type->number;
      parameter.size = parameter.is_pointer ? 0 : type->size;
    } else if (name != "void") {
      unknown.push_back(&parameter);
    }
  }
  try {
    if (!unknown.empty()) AskCompiler(backend, source, unknown, types);
  } catch (const BuildFailure& error) {
    Log(LogLevel::kInfo, "the typedefs of {} go unchecked: {}", source.name, error.what());
  }
}

std::string TextOf(const std::vector<KernelParameter>& parameters) {
  std::string text;
  for (const auto& [type, is_pointer, is_local, number, size] : parameters) {
    text += fmt::format("{:d} {:d} {} {} {} {}\n", is_pointer, is_local,
                        static_cast<int>(number.kind), number.size, size, type);
  }
  return text;
}

std::vector<KernelParameter> ParametersIn(const std::string& text) {
  std::istringstream lines(text);
  lines.imbue(std::locale::classic());
  std::vector<KernelParameter> parameters;
  KernelParameter next;
  int kind = 0;
  while (lines >> next.is_pointer >> next.is_local >> kind >> next.number.size >> next.size >>
             std::ws &&
         std::getline(lines, next.type)) {
    next.number.kind = static_cast<NumberType::Kind>(kind);
    parameters.push_back(next);
  }
  return parameters;
}

}  // namespace

std::vector<KernelParameter> FindParameters(const Backend& backend, const CompiledKernel& kernel,
                                            const ProgramSource& source) {
  const cl_uint count = kernel.parameter_count;
  const std::string key = fmt::format("parameters and address spaces of {}\n{}", kernel.name,
                                      CacheKey(backend.device, source));
  std::vector<KernelParameter> parameters =
      ParametersIn(backend.program_cache.Find(key).value_or(""));
  if (parameters.size() == count) return parameters;

  parameters = AskDriver(kernel.shared, count);
  if (parameters.size() != count) {
    cl_int status = CL_SUCCESS;
    const cl::Kernel from_source(
        BuildProgram(backend.runtime->context(), backend.device, source, /*cache=*/{}),
        kernel.name.c_str(), &status);
    Check(status, "clCreateKernel");
    parameters = AskDriver(from_source, count);
  }
  FindNumberTypes(backend, source, parameters);
  backend.program_cache.Store(key, TextOf(parameters));
  return parameters;
}

}  // namespace cleat::internal::opencl
