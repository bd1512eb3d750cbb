// What a test and the fault layer share.
#pragma once

#include <atomic>
#include <cstdint>

namespace cleat::test {

struct FaultControl {
  std::atomic<int64_t> calls = 0;             // So far.
  std::atomic<int64_t> fail_at = -1;          // The number of the call to fail, from 0.
  std::atomic<bool> is_loss = false;          // Whether every later call fails too.
  std::atomic<const char*> failed = nullptr;  // The name of that call, once it has come.
  // While buffers have more bytes than this, commands fail, as with a driver that allocates lazily.
  std::atomic<int64_t> room = INT64_MAX;
  std::atomic<int64_t> references = 0;  // Held to buffers, events and queues.
};

}  // namespace cleat::test
