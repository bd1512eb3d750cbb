#include "base/fork.h"

#include "base/require.h"

namespace cleat::internal {

void RefuseOpenclAfterFork() {
  Fail<Unsupported>(
      "OpenCL cannot be used in a child that was forked after the parent began to use it; start "
      "the child afresh, or fork first");
}

}  // namespace cleat::internal
