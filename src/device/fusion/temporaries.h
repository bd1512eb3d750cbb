// A temporary is a block that was made during a recording, that nothing outside the sequence holds
// at its end, and that no Exec or Kernel lists. It never gets memory of its own: fusion may do away
// with it, and otherwise it lies in the sequence's shared memory for as long as it is in use.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "device/engine.h"

namespace cleat::internal {

inline bool IsTemporary(const BlockImpl* block) { return !block->has_memory(); }

// Call at the end of a recording, when only `steps` and outside holders have handles.
void GiveMemoryUnlessTemporary(std::span<const Step> steps, Engine& engine);

// A few large blocks, in which temporaries whose lives do not meet may lie at the same place.
class SharedMemory {
 public:
  // Points the views of the steps' temporaries here.
  SharedMemory(std::span<Step> steps, Engine& engine);

  // In bytes, with the blocks laid end to end. Nothing for a view of other memory.
  std::optional<size_t> AddressOf(const View& view) const;

 private:
  std::vector<BlockHandle> blocks_;
};

}  // namespace cleat::internal
