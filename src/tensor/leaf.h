// The nodes of a graph, and what a leaf knows of its gradient. That is known on the host, which a
// run of a sequence passes by, so recordings note each use and change of it.
#pragma once

#include <atomic>

#include "cleat/ops/faults.h"
#include "cleat/recording.h"
#include "tensor/autograd.h"

namespace cleat::internal {

// Grows with each call.
uint64_t NextSerial();

struct GradNode {
  explicit GradNode(const Tensor& tensor);
  GradNode(const GradNode&) = delete;
  GradNode& operator=(const GradNode&) = delete;
  ~GradNode();

  bool is_leaf() const { return op.empty(); }

  // A node is younger than its inputs, so falling serials are a topological order.
  const uint64_t serial = NextSerial();
  const std::shared_ptr<Device> device;
  const Shape shape;
  const DType dtype;
  // When it was made. For a leaf, when the oldest node behind its gradient was.
  uint64_t faults_thrown = ops::FaultsThrown(*device);

  // Of a function's result.
  std::string_view op;
  std::vector<std::shared_ptr<GradNode>> inputs;  // Null where no gradient is needed.
  BackwardFunction backward;
  std::weak_ptr<const std::function<std::vector<Tensor>(const Tensor&)>> given_backward;
  const std::optional<DType> arithmetic = ThreadContext::Current().arithmetic();

  // Of a leaf.
  struct Reservation {
    DType dtype;
    Strides strides;
    bool is_recorded = false;  // Whether a sequence writes the buffer.
  };
  Tensor buffer;
  std::unique_ptr<Reservation> reservation;  // If the buffer is the leaf's own.
  Tensor grad;
  uint64_t grad_serial = 0;   // When Backward last came to it, or it was set.
  uint64_t grad_version = 0;  // When Backward left it.
  bool is_frozen = false;
  bool awaits_run = false;  // Whether `grad` has been written only by a recording.
  bool is_listed = false;   // Whether ties.cc knows of its buffer.
  std::atomic<bool> may_be_tied = false;
};

using Leaves = std::vector<std::shared_ptr<GradNode>>;

inline bool IsRecorded(const GradNode& node) { return Recording::On(*node.device) != nullptr; }

const std::shared_ptr<GradNode>& LeafOf(std::string_view op, const Tensor& tensor);

void RequireGradientFor(std::string_view op, const Tensor& tensor, const Tensor& gradient);

// Whether the next gradient is added to one that is there.
bool HasGradient(const GradNode& leaf);

// Call before Backward writes or adds to the leaf's gradient. Returns the leaf, and those that get
// a gradient with it because they are tied to it.
Leaves BeginGradient(const std::shared_ptr<GradNode>& leaf);

// Call when an update is about to rest on the leaf's gradient, or on its having none.
void NoteNeed(const std::shared_ptr<GradNode>& leaf);

// A recorded Backward rests on which leaves were frozen when functions looked at them.
void NoteLookAt(const std::shared_ptr<GradNode>& leaf);
void NoteBackward();

}  // namespace cleat::internal
