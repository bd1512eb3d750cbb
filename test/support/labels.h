// Labels, by which a test says which further runs it is part of. Every test is part of the plain
// run. `--label NAME` makes a test program run only the tests that have that label, and
// test/CMakeLists.txt gives each such run the same label in CTest.
#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <string_view>
#include <type_traits>

namespace cleat::test::label {

// On a processor without AVX-512, where oneDNN has no bf16.
inline constexpr std::string_view kAvx2 = "avx2";
// With the CPU's libraries under guard pages, and fewer threads from OpenMP than are asked for.
inline constexpr std::string_view kGuardPages = "guard_pages";
// With one work-item in a group, and with at most 32.
inline constexpr std::string_view kLoneWorkItems = "lone_work_items";
inline constexpr std::string_view kSmallWorkGroups = "small_work_groups";
// With two OpenCL devices. Enqueue from one thread only, or PoCL 3.1's basic driver deadlocks.
inline constexpr std::string_view kTwoDevices = "two_devices";
// Under mpirun.
inline constexpr std::string_view kRanks = "ranks";
// On the drivers of `tools/try-drivers quick`. These tests are small, and between them reach every
// portable kernel. They make no large transfer, whose threads Oclgrind cannot take.
inline constexpr std::string_view kOtherDrivers = "other_drivers";
// On llvmpipe, which cuts long loops short.
inline constexpr std::string_view kLlvmpipe = "llvmpipe";
// On AMD's and Intel's matrix units, emulated, with a spec that insists on them. So only halves can
// be multiplied.
inline constexpr std::string_view kMatrixUnits = "matrix_units";
// On a device that passes for a GPU, whose long launches are cut short.
inline constexpr std::string_view kWatchdog = "watchdog";
// Under ThreadSanitizer. The file has to be one of cleat-core-tests.
inline constexpr std::string_view kTsan = "tsan";

}  // namespace cleat::test::label

namespace cleat::test {

// For the macros. `subject` is a source file, "Suite" or "Suite.Name".
bool AddLabels(std::string_view subject, std::initializer_list<std::string_view> labels);

// Starts GoogleTest with the tests that have any of the labels given by `--label NAME`, or with all
// if there is no such flag. Throws InvalidArgument for a label that no test has, or another flag.
void InitTests(int argc, char** argv);

}  // namespace cleat::test

// TEST_P(Suite, Name), with labels.
#define LABELED_TEST_P(Suite, Name, ...)                       \
  [[maybe_unused]] const bool k##Suite##Name =                 \
      cleat::test::AddLabels(#Suite "." #Name, {__VA_ARGS__}); \
  TEST_P(Suite, Name)

// Gives labels to every test of a fixture.
#define LABEL_SUITE(Suite, ...)          \
  [[maybe_unused]] const bool k##Suite = \
      std::is_class_v<Suite> && cleat::test::AddLabels(#Suite, {__VA_ARGS__})

// Gives labels to every test of this file.
#define LABEL_THIS_FILE(...)                                                  \
  [[maybe_unused]] const bool GTEST_CONCAT_TOKEN_(kFileLabels, __COUNTER__) = \
      cleat::test::AddLabels(__FILE__, {__VA_ARGS__})
