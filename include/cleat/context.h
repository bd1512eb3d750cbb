#pragma once

#include <random>

#include "cleat/block.h"

// What cl_command_queue and cl_mem point to, so that this header needs none of OpenCL's.
struct _cl_command_queue;  // NOLINT(bugprone-reserved-identifier): OpenCL's name
struct _cl_mem;            // NOLINT(bugprone-reserved-identifier): OpenCL's name

namespace cleat {

namespace internal {
class Engine;
class Lane;
}  // namespace internal

// A stream, as the function given to Device::Exec sees it. Valid during that call only, unless it
// is from Device::context. Only inside an Exec is its use ordered with the work on blocks.
class Context {
 public:
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  // The in-order queue to enqueue on, already ordered behind conflicting work. Null on CppCPU.
  _cl_command_queue* queue() const;

  // The buffer of a listed kDevice block, which starts at offset 0 and may be larger than the
  // block. Null if the block is empty. Throws InvalidArgument for a block in another place, and
  // outside an Exec on this stream.
  _cl_mem* buffer(const Block* block) const;

  // The device's host-side generator, seeded by its spec. Pass `use_rand` to Exec to use it.
  std::mt19937& random_generator;

 private:
  friend class internal::Engine;
  Context(internal::Lane& lane, std::mt19937& generator, bool is_of_exec = true)
      : random_generator(generator), lane_(lane), is_of_exec_(is_of_exec) {}

  internal::Lane& lane_;
  bool is_of_exec_;
};

}  // namespace cleat
