set(generated ${PROJECT_BINARY_DIR}/generated)
configure_file(${PROJECT_SOURCE_DIR}/tools/cmake/version.h.in ${generated}/cleat/version.h @ONLY)

set(protos cleat/device_spec cleat/job cleat/tuning)
list(TRANSFORM protos REPLACE ".+" "${PROJECT_SOURCE_DIR}/proto/\\0.proto" OUTPUT_VARIABLE proto_files)
list(TRANSFORM protos REPLACE ".+" "${generated}/\\0.pb.cc" OUTPUT_VARIABLE proto_sources)
list(TRANSFORM protos REPLACE ".+" "${generated}/\\0.pb.h" OUTPUT_VARIABLE proto_headers)
add_custom_command(
  OUTPUT ${proto_sources} ${proto_headers}
  COMMAND protobuf::protoc -I${PROJECT_SOURCE_DIR}/proto --cpp_out=${generated} ${proto_files}
  DEPENDS ${proto_files}
  VERBATIM)
add_custom_target(cleat_protos DEPENDS ${proto_headers})
set_source_files_properties(${proto_sources} PROPERTIES COMPILE_OPTIONS "-w;-O1")
set_property(SOURCE ${generated}/cleat/job.pb.cc ${generated}/cleat/tuning.pb.cc
             APPEND PROPERTY COMPILE_OPTIONS -fvisibility=hidden)

file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/cl/*.cl
  ${PROJECT_SOURCE_DIR}/cl/*.textproto)
add_custom_command(
  OUTPUT ${generated}/embedded_files.cc
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/cl -DOUTPUT=${generated}/embedded_files.cc
          -P ${PROJECT_SOURCE_DIR}/tools/cmake/EmbedFiles.cmake
  DEPENDS ${kernels} ${PROJECT_SOURCE_DIR}/tools/cmake/EmbedFiles.cmake
  VERBATIM)

# What the library, the command and the tests need in order to include private headers.
add_library(cleat_private INTERFACE)
target_include_directories(cleat_private INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(cleat_private SYSTEM INTERFACE ${generated} ${CLEAT_ABSEIL_INCLUDE})
target_compile_definitions(cleat_private INTERFACE
  CL_TARGET_OPENCL_VERSION=120 CL_HPP_TARGET_OPENCL_VERSION=120 CL_HPP_MINIMUM_OPENCL_VERSION=120)
target_link_libraries(cleat_private INTERFACE
  fmt::fmt protobuf::libprotobuf OpenCL::OpenCL Threads::Threads)

function(export_only_public target)
  set(script ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  target_link_options(${target} PRIVATE LINKER:--version-script=${script})
  set_target_properties(${target} PROPERTIES LINK_DEPENDS ${script})
  # A wheel holds no links, so there each of the names would be a whole copy.
  if(NOT SKBUILD)
    set_target_properties(${target} PROPERTIES VERSION ${PROJECT_VERSION}
                          SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  endif()
endfunction()

# libcleat exports nothing private, so libcleat_job links its own copy of base's private functions.
# The public ones, with the log and the thread's context, are in libcleat alone.
set(public_base base/dtype.cc base/log.cc base/shape.cc base/thread_context.cc)
file(GLOB base_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} base/*.cc)
list(REMOVE_ITEM base_sources ${public_base})
add_library(cleat_base STATIC ${base_sources})
cleat_compile_by_folder(cleat_base)
set_target_properties(cleat_base PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(cleat_base PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(cleat_base PRIVATE cleat_private ZLIB::ZLIB)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS memory/*.cc ir/*.cc device/*.cc cpu/*.cc opencl/*.cc
  platform/*.cc ops/*.cc tensor/*.cc dist/*.cc)
list(FILTER sources EXCLUDE REGEX "/mpi.cc$")
add_library(cleat SHARED ${public_base} ${sources} ${generated}/cleat/device_spec.pb.cc ${generated}/cleat/tuning.pb.cc
  ${generated}/embedded_files.cc)
add_dependencies(cleat cleat_protos)
export_only_public(cleat)
cleat_compile_by_folder(cleat)
target_compile_features(cleat PUBLIC cxx_std_20)
# An op makes hundreds of small calls within the library; these keep them direct.
target_compile_options(cleat PRIVATE -fno-semantic-interposition -fno-plt)
target_link_options(cleat PRIVATE LINKER:-Bsymbolic-functions)
target_include_directories(cleat PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_include_directories(cleat SYSTEM INTERFACE $<BUILD_INTERFACE:${generated}>)
set(libraries OpenMP::OpenMP_CXX imported::clblast imported::dnnl imported::highway imported::openblas
  imported::xxhash ZLIB::ZLIB ${CMAKE_DL_LIBS})
target_link_libraries(cleat PRIVATE
  $<BUILD_INTERFACE:cleat_base> $<BUILD_INTERFACE:cleat_private> ${libraries}
  $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

# Sees the public headers only: it is the proof that someone else's trainer could be built on them.
file(GLOB nn_sources CONFIGURE_DEPENDS nn/*.cc)
add_library(cleat_nn SHARED ${nn_sources})
export_only_public(cleat_nn)
cleat_compile_by_folder(cleat_nn)
set_source_files_properties(nn/replicas.cc PROPERTIES COMPILE_OPTIONS -fvisibility=hidden)
target_link_libraries(cleat_nn PUBLIC cleat PRIVATE fmt::fmt ZLIB::ZLIB)

# Of the other layers, it sees the public headers only.
file(GLOB_RECURSE job_sources CONFIGURE_DEPENDS job/*.cc)
add_library(cleat_job SHARED ${job_sources} ${generated}/cleat/job.pb.cc)
add_dependencies(cleat_job cleat_protos)
export_only_public(cleat_job)
cleat_compile_by_folder(cleat_job)
# Its folders share their slow headers, so they are compiled as one.
set_source_files_properties(${job_sources} PROPERTIES UNITY_GROUP src_job)
target_link_libraries(cleat_job PUBLIC cleat PRIVATE cleat_nn $<BUILD_INTERFACE:cleat_base>
  $<BUILD_INTERFACE:cleat_private> $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> imported::xxhash ZLIB::ZLIB)
# Nothing here is hot.
target_compile_options(cleat_job PRIVATE $<$<CONFIG:Release>:-O1>)

# Only a process that a launcher has started loads this, and with it MPI.
set(mpi_module cleat_mpi-${PROJECT_VERSION})
set_source_files_properties(dist/network.cc PROPERTIES COMPILE_DEFINITIONS CLEAT_MPI_MODULE="lib${mpi_module}.so")
if(MPI_C_FOUND)
  add_library(cleat_mpi MODULE dist/mpi.cc)
  set_target_properties(cleat_mpi PROPERTIES OUTPUT_NAME ${mpi_module})
  target_link_options(cleat_mpi PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  target_include_directories(cleat_mpi PRIVATE . ${PROJECT_SOURCE_DIR}/include)
  target_compile_definitions(cleat_mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  target_link_libraries(cleat_mpi PRIVATE MPI::MPI_C fmt::fmt)
  add_dependencies(cleat cleat_mpi)
endif()

# The benchmarks and the unit tests call private functions, so they hold the code itself.
add_library(cleat_whole INTERFACE)
add_dependencies(cleat_whole cleat cleat_nn)
target_include_directories(cleat_whole INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(cleat_whole INTERFACE
  $<TARGET_OBJECTS:cleat> $<TARGET_OBJECTS:cleat_nn> cleat_base cleat_private ${libraries})
add_library(cleat_whole_with_job INTERFACE)
add_dependencies(cleat_whole_with_job cleat_job)
target_link_libraries(cleat_whole_with_job INTERFACE $<TARGET_OBJECTS:cleat_job> cleat_whole)

add_library(cleat_dist INTERFACE)
target_link_libraries(cleat_dist INTERFACE cleat)
add_library(cleat_singa INTERFACE)
target_compile_definitions(cleat_singa INTERFACE USE_OPENCL)
target_link_libraries(cleat_singa INTERFACE cleat)
add_library(cleat_proto INTERFACE)  # For programs that include device_spec.pb.h.
target_link_libraries(cleat_proto INTERFACE cleat protobuf::libprotobuf)

add_library(cleat::cleat ALIAS cleat)
# Each of these is cleat::NAME, is installed, and gets a pkg-config file.
set(parts nn dist job singa proto)
set(CLEAT_PARTS ${parts} PARENT_SCOPE)
foreach(name ${parts})
  set_target_properties(cleat_${name} PROPERTIES EXPORT_NAME ${name})
  add_library(cleat::${name} ALIAS cleat_${name})
endforeach()
