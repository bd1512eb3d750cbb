# Everything comes from the system; tools/install-packages has the list for Debian and Ubuntu.

find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(OpenCL REQUIRED)
find_package(ZLIB REQUIRED)
find_package(fmt REQUIRED)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_path(CLEAT_ABSEIL_INCLUDE absl/container/inlined_vector.h REQUIRED)  # Nothing of it is linked.

if(CLEAT_USE_MPI)
  find_package(MPI COMPONENTS C)
endif()

# Current Protocol Buffers needs its own package, for Abseil; older ones have none.
set(CLEAT_PROTOBUF_MODE CONFIG)
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  set(CLEAT_PROTOBUF_MODE MODULE)
  find_package(Protobuf REQUIRED)
endif()

# For libraries whose own packages differ between distributions, or demand tools that we don't use.
function(cleat_import name header library)
  find_path(CLEAT_${name}_INCLUDE ${header} PATH_SUFFIXES ${ARGN} REQUIRED)
  find_library(CLEAT_${name}_LIBRARY ${library} REQUIRED)
  add_library(imported::${name} UNKNOWN IMPORTED)
  set_target_properties(imported::${name} PROPERTIES
    IMPORTED_LOCATION ${CLEAT_${name}_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${CLEAT_${name}_INCLUDE})
endfunction()

cleat_import(clblast clblast.h clblast)
cleat_import(dnnl dnnl.h dnnl)
cleat_import(highway hwy/highway.h hwy)
cleat_import(openblas openblas_config.h openblas openblas)
cleat_import(xxhash xxhash.h xxhash)
