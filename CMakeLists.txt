cmake_minimum_required(VERSION 3.25)
project(cleat VERSION 0.2.0 LANGUAGES C CXX DESCRIPTION "The device layer under a neural-net trainer")

option(CLEAT_BUILD_TESTS "Build the tests and cleat-conformance" ${PROJECT_IS_TOP_LEVEL})
option(CLEAT_BUILD_PYTHON "Build the Python package, which needs nanobind and NumPy" OFF)
option(CLEAT_USE_MPI "Join ranks through MPI, if it is installed" ON)
option(CLEAT_UNITY_BUILD "Compile each folder as one file, which is much quicker" ON)
option(CLEAT_WARNINGS_AS_ERRORS "Fail on compiler warnings" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
# Keeps our copies of opencl.hpp's inline functions apart from a user's, built with other settings.
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

include(GNUInstallDirs)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set(CMAKE_BUILD_RPATH "$ORIGIN")  # For the MPI module.
set(CMAKE_INSTALL_RPATH "$ORIGIN" "$ORIGIN/${bin_to_lib}")
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)  # For dependencies outside the system's folders.

# Without contraction, the same formula gives the same bits on every instruction set.
add_compile_options(-Wall -Wextra -Wshadow -ffp-contract=off
                    $<$<BOOL:${CLEAT_WARNINGS_AS_ERRORS}>:-Werror>)
# These destroy a temporary late, or without having made it, if its expression has a consteval
# call, as fmt's check of a format is (llvm-project 60709).
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 17)
  add_compile_definitions(FMT_CONSTEVAL= FMT_USE_CONSTEVAL=0)
endif()
# A parent project without a build type would otherwise get math that is many times slower.
add_compile_options("$<$<CONFIG:>:-O3;-DNDEBUG>")
# With the newer RUNPATH, a conda interpreter would get the system's older libstdc++ on importing
# cleat, and then fail to import PyTorch.
add_link_options($<$<BOOL:${CLEAT_BUILD_PYTHON}>:LINKER:--disable-new-dtags>)

include(tools/cmake/Dependencies.cmake)
include(tools/cmake/Unity.cmake)
add_subdirectory(src)
add_subdirectory(bench)
add_subdirectory(tools/cleat)
if(CLEAT_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(CLEAT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(test)
  add_subdirectory(examples/programs EXCLUDE_FROM_ALL)  # For their compile commands.
endif()
include(tools/cmake/Install.cmake)
