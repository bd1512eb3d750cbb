#include <cstdio>

#include "cleat/error.h"
#include "support/labels.h"

int main(int argc, char** argv) try {
  cleat::test::InitTests(argc, argv);
  // Death tests start the program afresh: drivers do not survive a fork.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  return RUN_ALL_TESTS();
} catch (const cleat::Error& error) {
  std::fprintf(stderr, "%s: %s\n", argv[0], error.what());
  return 2;
}
