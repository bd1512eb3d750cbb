#pragma once

#include "cleat/sequence.h"

namespace cleat::nn {

// Runs the sequence without waiting, except on the CPU, where another thread would only take a core
// from it.
inline void Submit(Sequence& sequence, const Device& device) {
  if (device.id() < 0) {
    sequence.Run();
  } else {
    sequence.RunAsync();
  }
}

}  // namespace cleat::nn
