find_package(GTest REQUIRED)
find_path(CLEAT_RANDOM123_INCLUDE Random123/philox.h REQUIRED)

add_library(test_support OBJECT support/devices.cc)
add_dependencies(test_support cleat_protos)
target_include_directories(test_support PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_include_directories(test_support SYSTEM PUBLIC ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(test_support PUBLIC GTest::gtest protobuf::libprotobuf)

file(GLOB sources CONFIGURE_DEPENDS conformance/*.cc)
add_executable(cleat-conformance ${sources})
target_include_directories(cleat-conformance SYSTEM PRIVATE ${CLEAT_RANDOM123_INCLUDE})
target_compile_options(cleat-conformance PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_libraries(cleat-conformance PRIVATE test_support cleat::cleat)
install(TARGETS cleat-conformance OPTIONAL)
# In parts that run side by side, since compiling kernels takes most of the time, on one core. Tests
# alternate between the devices, so an even number would give all of that to half of the parts.
foreach(part 0 1 2)
  add_test(NAME conformance_${part} COMMAND cleat-conformance --gtest_brief=1)
  set_tests_properties(conformance_${part} PROPERTIES
    ENVIRONMENT "GTEST_TOTAL_SHARDS=3;GTEST_SHARD_INDEX=${part}")
endforeach()

# The sanitizers' presets build and run these alone.
add_executable(cleat-core-tests EXCLUDE_FROM_ALL support/main.cc base/base_test.cc
  device/device_test.cc device/fusion_test.cc device/ordering_test.cc device/parallel_test.cc
  device/sequence_test.cc
  memory/pool_test.cc tensor/files_test.cc conformance/harness.cc conformance/map.cc conformance/reduce.cc)
target_link_libraries(cleat-core-tests PRIVATE test_support cleat_whole)

add_library(cleat_fault_layer MODULE faults/layer.cc)
target_include_directories(cleat_fault_layer PRIVATE . ${OpenCL_INCLUDE_DIRS})
target_compile_definitions(cleat_fault_layer PRIVATE CL_TARGET_OPENCL_VERSION=120)
add_executable(cleat-fault-tests faults/each_call.cc support/main.cc)
add_dependencies(cleat-fault-tests cleat_fault_layer)
target_compile_options(cleat-fault-tests PRIVATE $<$<CONFIG:Release>:-O0>)
target_compile_definitions(cleat-fault-tests PRIVATE CLEAT_FAULT_LAYER="$<TARGET_FILE:cleat_fault_layer>")
target_link_libraries(cleat-fault-tests PRIVATE test_support cleat::nn ${CMAKE_DL_LIBS})
add_test(NAME faults COMMAND cleat-fault-tests --gtest_brief=1)

# These two run for too long to be tests.
add_executable(cleat-soak EXCLUDE_FROM_ALL stress/soak.cc)
target_link_libraries(cleat-soak PRIVATE test_support cleat::cleat)
add_executable(cleat-fuzz EXCLUDE_FROM_ALL stress/fuzz.cc ../tools/cleat/job.cc ../tools/cleat/precision.cc)
target_include_directories(cleat-fuzz PRIVATE ../tools/cleat)
target_link_options(cleat-fuzz PRIVATE -fsanitize=fuzzer)
target_link_libraries(cleat-fuzz PRIVATE cleat_whole)

# Unoptimised, because compiling them takes far longer than running them.
file(GLOB sources CONFIGURE_DEPENDS */*_test.cc)
add_executable(cleat-unit-tests ${sources} support/main.cc)
target_compile_options(cleat-unit-tests PRIVATE $<$<CONFIG:Release>:-O0>)
target_compile_definitions(cleat-unit-tests PRIVATE USE_OPENCL CLEAT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(cleat-unit-tests PRIVATE test_support cleat_whole)
add_test(NAME unit COMMAND cleat-unit-tests --gtest_brief=1)

# PoCL can offer two devices, and a small limit on work-groups. Other drivers ignore the variables.
add_test(NAME two_devices
         COMMAND cleat-conformance --gtest_brief=1 --gtest_filter=*GoesBetweenDevices*)
# From one thread, because PoCL 3.1's basic driver deadlocks on itself when several enqueue.
add_test(NAME two_devices_ordering COMMAND cleat-unit-tests --gtest_brief=1 --gtest_filter=*FromOneThread*)
set_tests_properties(two_devices two_devices_ordering PROPERTIES ENVIRONMENT "POCL_DEVICES=basic pthread")
add_test(NAME small_work_groups COMMAND cleat-conformance --gtest_brief=1
         --gtest_filter=*EveryLength*:*NanWins*:*LossAndGradient*:*ShareKeys*:*RmsNorm*)
set_tests_properties(small_work_groups PROPERTIES ENVIRONMENT "POCL_MAX_WORK_GROUP_SIZE=32")
add_test(NAME lone_work_items COMMAND cleat-conformance --gtest_brief=1
         --gtest_filter=*TakesVectorsAndIntegers*:*LieAcross*)
set_tests_properties(lone_work_items PROPERTIES ENVIRONMENT "POCL_MAX_WORK_GROUP_SIZE=1")
# Without AVX-512, oneDNN has no bf16.
add_test(NAME avx2 COMMAND cleat-conformance --gtest_brief=1 --device cpu --gtest_filter=*Gemm*:*Conv*)
set_tests_properties(avx2 PROPERTIES ENVIRONMENT "ONEDNN_MAX_CPU_ISA=AVX2")
# The CPU's libraries, under guard pages, and with an OpenMP that gives fewer threads than are asked for.
add_library(cleat_guard_pages MODULE faults/guard_pages.cc)
foreach(isa ALL AVX2)
  add_test(NAME guard_pages_${isa} COMMAND cleat-conformance --gtest_brief=1 --device cpu
           --gtest_filter=CpuThreads*:*ConvTest*)
  set_tests_properties(guard_pages_${isa} PROPERTIES ENVIRONMENT
    "LD_PRELOAD=$<TARGET_FILE:cleat_guard_pages>;ONEDNN_MAX_CPU_ISA=${isa};OMP_THREAD_LIMIT=1;OMP_DYNAMIC=true")
endforeach()

# These drive the built programs as a user would.
find_package(Python 3.11 COMPONENTS Interpreter)
if(Python_FOUND)
  set(names checkpoint command files language layers manual memory nan package releases train tune)
  if(MPI_C_FOUND)
    list(APPEND names ranks)
    add_executable(cleat-drops-out dist/drops_out.cc)
    target_link_libraries(cleat-drops-out PRIVATE cleat_whole)
  endif()
  foreach(name ${names})
    add_test(NAME ${name} COMMAND Python::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/project/${name}_test.py)
    set_tests_properties(${name} PROPERTIES ENVIRONMENT "CLEAT_BUILD_DIR=${PROJECT_BINARY_DIR}")
  endforeach()
else()
  message(STATUS "There is no Python 3.11, so the tests of the command and the package are left out")
endif()
if(CLEAT_BUILD_PYTHON)
  add_test(NAME python COMMAND ${Python_EXECUTABLE} -B -m unittest discover -v -p *_test.py
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/python)
  set_tests_properties(python PROPERTIES ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python")
endif()

get_property(tests DIRECTORY PROPERTY TESTS)
set_tests_properties(${tests} PROPERTIES TIMEOUT 1800)
# Away from the tuning tables of whoever runs them.
set_property(TEST ${tests} APPEND PROPERTY ENVIRONMENT "XDG_DATA_HOME=${CMAKE_CURRENT_BINARY_DIR}/data")
