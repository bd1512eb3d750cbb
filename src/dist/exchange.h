// Turns a collective into work for a device.
//
// MPI reads and writes the host's memory, so a device's tensor goes by way of a pinned copy. That
// happens in rounds: while one is with MPI, the next is downloaded, and the last uploaded.
#pragma once

#include <functional>

#include "cleat/tensor.h"
#include "dist/transport.h"

namespace cleat::internal::dist {

struct Span {
  int64_t begin;
  int64_t count;
};

struct Round {
  std::vector<Span> sent;      // Of the source.
  std::vector<Span> received;  // Of the destination.
  // Is given the first elements of both.
  std::function<void(Transport&, const std::byte* from, std::byte* to)> call;
};

struct Exchange {
  std::string_view name;
  std::string terms;  // What else the ranks must agree on.
  // Packed vectors of one device, which may be the same tensor.
  Tensor source;
  Tensor destination;
  DType travels_as;
  std::vector<Round> rounds = {};
};

void Submit(const Exchange& exchange);

}  // namespace cleat::internal::dist
