find_package(GTest REQUIRED)
find_path(CLEAT_RANDOM123_INCLUDE Random123/philox.h REQUIRED)

add_library(test_support OBJECT support/devices.cc support/labels.cc)
add_dependencies(test_support cleat_protos)
target_include_directories(test_support PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_include_directories(test_support SYSTEM PUBLIC ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(test_support PUBLIC GTest::gtest protobuf::libprotobuf)

file(GLOB sources CONFIGURE_DEPENDS conformance/*.cc)
add_executable(cleat-conformance ${sources})
cleat_compile_by_folder(cleat-conformance)
target_include_directories(cleat-conformance SYSTEM PRIVATE ${CLEAT_RANDOM123_INCLUDE})
target_compile_options(cleat-conformance PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_libraries(cleat-conformance PRIVATE test_support cleat::cleat)
install(TARGETS cleat-conformance OPTIONAL)
# In parts that run side by side, since compiling kernels takes most of the time, on one core. Tests
# alternate between the devices, so an even number would give all of that to half of the parts.
foreach(part 0 1 2)
  add_test(NAME conformance_${part} COMMAND cleat-conformance --gtest_brief=1)
  set_tests_properties(conformance_${part} PROPERTIES LABELS conformance
    ENVIRONMENT "GTEST_TOTAL_SHARDS=3;GTEST_SHARD_INDEX=${part}")
endforeach()

# The sanitizers' presets build and run these alone. They need only libcleat's code.
add_executable(cleat-core-tests EXCLUDE_FROM_ALL support/main.cc base/base_test.cc
  device/deferral_test.cc device/device_test.cc device/fusion_test.cc device/ordering_test.cc device/parallel_test.cc
  device/sequence_test.cc device/thread_context_test.cc ops/backward_test.cc ops/formula_test.cc
  ops/view_test.cc tensor/arena_test.cc
  memory/pool_test.cc tensor/files_test.cc conformance/harness.cc conformance/map.cc conformance/reduce.cc)
cleat_compile_by_folder(cleat-core-tests)
add_dependencies(cleat-core-tests cleat)
get_property(libraries TARGET cleat PROPERTY LINK_LIBRARIES)
target_link_libraries(cleat-core-tests PRIVATE test_support $<TARGET_OBJECTS:cleat> ${libraries})
if(CLEAT_SANITIZER)
  add_test(NAME ${CLEAT_SANITIZER} COMMAND cleat-core-tests --gtest_brief=1
           "$<$<STREQUAL:${CLEAT_SANITIZER},tsan>:--label;tsan>" COMMAND_EXPAND_LISTS)
  # Drivers are not instrumented, so the device is the CPU.
  set_tests_properties(${CLEAT_SANITIZER} PROPERTIES LABELS ${CLEAT_SANITIZER} ENVIRONMENT CLEAT_DEVICE=cpu)
endif()

add_library(cleat_fault_layer MODULE faults/layer.cc)
target_include_directories(cleat_fault_layer PRIVATE . ${OpenCL_INCLUDE_DIRS})
target_compile_definitions(cleat_fault_layer PRIVATE CL_TARGET_OPENCL_VERSION=120)
add_executable(cleat-fault-tests faults/each_call.cc support/main.cc)
add_dependencies(cleat-fault-tests cleat_fault_layer)
target_compile_options(cleat-fault-tests PRIVATE $<$<CONFIG:Release>:-O0>)
target_compile_definitions(cleat-fault-tests PRIVATE CLEAT_FAULT_LAYER="$<TARGET_FILE:cleat_fault_layer>")
target_link_libraries(cleat-fault-tests PRIVATE test_support cleat::nn ${CMAKE_DL_LIBS})
add_test(NAME faults COMMAND cleat-fault-tests --gtest_brief=1)
set_tests_properties(faults PROPERTIES LABELS faults)

# These two run for too long to be tests.
add_executable(cleat-soak EXCLUDE_FROM_ALL stress/soak.cc)
target_link_libraries(cleat-soak PRIVATE test_support cleat::cleat)
add_executable(cleat-fuzz EXCLUDE_FROM_ALL stress/fuzz.cc)
target_link_options(cleat-fuzz PRIVATE -fsanitize=fuzzer)
target_link_libraries(cleat-fuzz PRIVATE cleat_whole_with_job)

# The example trainer without its main, to compare with cleat::nn: its losses here, and its speed in
# a benchmark.
file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/examples/programs/own_trainer/*.cc)
list(FILTER sources EXCLUDE REGEX "/main.cc$")
add_library(own_trainer_parts OBJECT ${sources})
cleat_compile_by_folder(own_trainer_parts)
target_compile_options(own_trainer_parts PRIVATE $<$<CONFIG:Release>:-O0>)
target_include_directories(own_trainer_parts PUBLIC . ${PROJECT_SOURCE_DIR}/examples/programs
  ${PROJECT_SOURCE_DIR}/include)
add_executable(cleat-bench-own-trainer EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/own_trainer/main.cc)
target_link_libraries(cleat-bench-own-trainer PRIVATE own_trainer_parts cleat::nn)

# Unoptimised, because compiling them takes far longer than running them.
file(GLOB sources CONFIGURE_DEPENDS */*_test.cc)
add_executable(cleat-unit-tests ${sources} support/main.cc)
cleat_compile_by_folder(cleat-unit-tests)
target_compile_options(cleat-unit-tests PRIVATE $<$<CONFIG:Release>:-O0>)
target_compile_definitions(cleat-unit-tests PRIVATE USE_OPENCL CLEAT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(cleat-unit-tests PRIVATE test_support own_trainer_parts cleat_whole_with_job)
add_test(NAME unit COMMAND cleat-unit-tests --gtest_brief=1)
set_tests_properties(unit PROPERTIES LABELS unit)

# Runs the cases that have a label of support/labels.h again, in another environment.
function(add_labeled_run name label command environment)
  add_test(NAME ${name} COMMAND ${command} --gtest_brief=1 --label ${label})
  set_tests_properties(${name} PROPERTIES LABELS ${label} ENVIRONMENT "${environment}")
endfunction()

# Other drivers ignore PoCL's variables.
add_labeled_run(two_devices two_devices cleat-conformance "POCL_DEVICES=basic pthread")
add_labeled_run(two_devices_ordering two_devices cleat-unit-tests "POCL_DEVICES=basic pthread")
add_labeled_run(small_work_groups small_work_groups cleat-conformance POCL_MAX_WORK_GROUP_SIZE=32)
add_labeled_run(lone_work_items lone_work_items cleat-conformance POCL_MAX_WORK_GROUP_SIZE=1)
add_labeled_run(avx2 avx2 "cleat-conformance;--device;cpu" ONEDNN_MAX_CPU_ISA=AVX2)
add_library(cleat_guard_pages MODULE faults/guard_pages.cc)
foreach(isa ALL AVX2)
  add_labeled_run(guard_pages_${isa} guard_pages "cleat-conformance;--device;cpu"
    "LD_PRELOAD=$<TARGET_FILE:cleat_guard_pages>;ONEDNN_MAX_CPU_ISA=${isa};OMP_THREAD_LIMIT=1;OMP_DYNAMIC=true")
endforeach()

add_library(cleat_vendor_layer MODULE vendors/emulation.cc vendors/layer.cc)
target_include_directories(cleat_vendor_layer PRIVATE ${OpenCL_INCLUDE_DIRS})
target_compile_definitions(cleat_vendor_layer PRIVATE CL_TARGET_OPENCL_VERSION=120
  CLEAT_INSTRUCTIONS="${CMAKE_CURRENT_SOURCE_DIR}/vendors/instructions.cl")
set(quick_builds POCL_WORK_GROUP_SPECIALIZATION=0 POCL_WORK_GROUP_METHOD=loops POCL_EXTRA_BUILD_FLAGS=-cl-opt-disable)
foreach(gpu rdna3 rdna3_wave64 rdna4 rdna4_wave64 cdna arc xe2)
  add_labeled_run(matrix_units_${gpu} matrix_units
    "cleat-conformance;--device;opencl { platform: 'Portable' gemm: TENSOR_CORES }"
    "OPENCL_LAYERS=$<TARGET_FILE:cleat_vendor_layer>;CLEAT_PRETEND_TO_BE=${gpu};${quick_builds}")
endforeach()
add_labeled_run(watchdog watchdog "cleat-conformance;--device;opencl { platform: 'Portable' }"
  "OPENCL_LAYERS=$<TARGET_FILE:cleat_vendor_layer>;CLEAT_PRETEND_TO_BE=uhd")
add_executable(cleat-list-kernels EXCLUDE_FROM_ALL vendors/list_kernels.cc)
add_dependencies(cleat-list-kernels cleat_vendor_layer)
target_link_libraries(cleat-list-kernels PRIVATE cleat_bench cleat_private cleat_whole_with_job)

# These drive the built programs as a user would.
find_package(Python 3.11 COMPONENTS Interpreter)
if(Python_FOUND)
  set(names checkpoint command files language layers manual memory nan package releases report train tune
    vendors)
  if(MPI_C_FOUND)
    list(APPEND names ranks)
    add_executable(cleat-drops-out dist/drops_out.cc)
    target_link_libraries(cleat-drops-out PRIVATE cleat_whole)
  endif()
  foreach(name ${names})
    add_test(NAME ${name} COMMAND Python::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/project/${name}_test.py)
    set_tests_properties(${name} PROPERTIES LABELS "project;${name}"
      ENVIRONMENT "CLEAT_BUILD_DIR=${PROJECT_BINARY_DIR}")
  endforeach()
else()
  message(STATUS "There is no Python 3.11, so the tests of the command and the package are left out")
endif()
if(CLEAT_BUILD_PYTHON)
  add_test(NAME python COMMAND ${Python_EXECUTABLE} -B -m unittest discover -v -p *_test.py
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/python)
  set_tests_properties(python PROPERTIES LABELS python ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python")
  # PyTorch's device is chosen once for a process, so each kind gets a run of its own.
  foreach(device cpu opencl)
    add_test(NAME torch_${device} COMMAND ${Python_EXECUTABLE} -B -m unittest discover -p *_test.py
             WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/torch)
    set_tests_properties(torch_${device} PROPERTIES LABELS torch
      ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python;CLEAT_DEVICE=${device}")
  endforeach()
endif()

get_property(tests DIRECTORY PROPERTY TESTS)
set_tests_properties(${tests} PROPERTIES TIMEOUT 1800)
# Away from the tuning tables of whoever runs them.
set_property(TEST ${tests} APPEND PROPERTY ENVIRONMENT "XDG_DATA_HOME=${CMAKE_CURRENT_BINARY_DIR}/data")

# The longest start first, so that no core idles at the end of a first run. COST is in seconds, roughly.
set(long_tests conformance_0 conformance_1 conformance_2 torch_opencl python ranks unit torch_cpu train
  command small_work_groups tune package language)
set(costs 300 300 220 250 180 170 140 130 70 70 60 50 50 40)
foreach(name cost IN ZIP_LISTS long_tests costs)
  if(TEST ${name})
    set_tests_properties(${name} PROPERTIES COST ${cost})
  endif()
endforeach()
# PoCL compiles each kernel for work-groups of any size, and then again for each size that it is
# launched with. The tests that have the most kernels do without the second, a third of their time.
foreach(name conformance_0 conformance_1 conformance_2 python unit faults ranks train command
             language tune torch_opencl)
  if(TEST ${name})
    set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT POCL_WORK_GROUP_SPECIALIZATION=0)
  endif()
endforeach()
