# Run with -P: writes OUTPUT, a source file that defines EmbeddedFile for each
# kernel and table under ROOT.

file(GLOB_RECURSE names RELATIVE ${ROOT} ${ROOT}/*.cl ${ROOT}/*.textproto)
set(code "#include \"base/require.h\"\n#include \"opencl/programs/program_source.h\"\n\n")
string(APPEND code "std::string_view cleat::internal::opencl::EmbeddedFile(std::string_view name) {\n")
foreach(name IN LISTS names)
  file(READ ${ROOT}/${name} text)
  string(APPEND code "  if (name == \"${name}\") return R\"embedded(${text})embedded\";\n")
endforeach()
string(APPEND code "  Fail(\"there is no file cl/{}\", name);\n}\n")
file(WRITE ${OUTPUT} "${code}")
