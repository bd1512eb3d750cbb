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

// What the function given to Device::Exec works with. Valid during that call only.
class Context {
 public:
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  // The in-order queue to enqueue on, already ordered behind conflicting work. Null on CppCPU.
  _cl_command_queue* queue() const;

  // The buffer of a listed kDevice block, which starts at offset 0 and may be larger than the
  // block. Null if the block is empty. Throws InvalidArgument for a block in another place.
  _cl_mem* buffer(const Block* block) const;

  // The device's host-side generator, seeded by its spec. Pass `use_rand` to Exec to use it.
  std::mt19937& random_generator;

 private:
  friend class internal::Engine;
  Context(internal::Lane& lane, std::mt19937& generator)
      : random_generator(generator), lane_(lane) {}

  internal::Lane& lane_;
};

}  // namespace cleat
