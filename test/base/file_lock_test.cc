#include "base/file_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <optional>

#include "support/process.h"
#include "support/temp_folder.h"

namespace cleat::test {
namespace {

// A data loader may fork its workers while another thread holds a lock.
TEST(FileLockTest, AChildThatWasForkedMeanwhileDoesNotKeepAWaiterOut) {
  ExpectInAFreshProcess([] {  // After a fork, OpenBLAS starts its threads again.
    const TempFolder folder;
    std::optional<internal::FileLock> lock(std::in_place, folder.path / "table");
    const int waiter = open((folder.path / ".table.lock").c_str(), O_RDWR | O_CLOEXEC);
    EXPECT_NE(flock(waiter, LOCK_EX | LOCK_NB), 0);
    const pid_t child = fork();
    ASSERT_GE(child, 0);
    if (child == 0) {
      sleep(120);
      _exit(0);
    }
    lock.reset();
    EXPECT_EQ(flock(waiter, LOCK_EX | LOCK_NB), 0);
    close(waiter);
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
  });
}

}  // namespace
}  // namespace cleat::test
