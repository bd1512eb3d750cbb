// What cleat asks of MPI, on the host's memory. One thread at a time calls it.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "cleat/dtype.h"

namespace cleat::internal::dist {

struct Placement {
  int rank = 0;
  int size = 1;
  int local_rank = 0;
  int machine = 0;  // The lowest rank on it.
};

// A run of elements for each rank.
struct Parts {
  std::vector<int> begins;
  std::vector<int> counts;
};

class Transport {
 public:
  virtual ~Transport() = default;

  virtual Placement placement() const = 0;

  // Waits for every rank to come with what it is about to do. Unless that is the same, all throw.
  virtual void Agree(const std::string& intent) = 0;

  virtual void Sum(std::byte* data, int count, DType dtype) = 0;
  virtual void Broadcast(std::byte* data, int count, DType dtype, int root) = 0;
  virtual void AllGather(std::byte* data, const Parts& parts, DType dtype) = 0;
  virtual void AllToAll(const std::byte* from, const Parts& sent, std::byte* to,
                        const Parts& received, DType dtype) = 0;

  // Whether we started MPI, and so have to end it.
  virtual bool is_ours() const = 0;
  virtual void Finalize() = 0;
  virtual void Abort(int status) = 0;  // From any thread.

  // Threads that wait for a result. While there are none, a call leaves the core to others.
  std::atomic<int> waiters = 0;
};

// Null unless a launcher started this process, or the program has started MPI.
// NOLINTNEXTLINE(readability-identifier-naming): a C name
extern "C" Transport* cleat_start_mpi(bool was_launched);

}  // namespace cleat::internal::dist
