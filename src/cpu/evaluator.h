// Runs a formula a tile at a time: each primitive makes one vectorised pass over a tile that stays
// in the first-level cache, so memory is crossed once however long the formula is.
#pragma once

#include <memory>
#include <vector>

#include "cpu/simd.h"
#include "op/elements.h"
#include "op/map.h"

namespace cleat::internal::cpu {

inline constexpr int64_t kTileSize = 512;

// A formula with its tiles assigned. Shared by the threads that run it.
template <typename T>
class Program {
 public:
  // Without outputs, the last node is the result.
  Program(const Formula& formula, const std::vector<Map::Output>& outputs);

 private:
  template <typename>
  friend class Evaluator;

  struct Instruction {
    Node node;
    int tile = 0;
    bool is_constant = false;  // The same for every element, so computed once.
    bool must_copy = false;    // An input whose memory an output overwrites while it is needed.
    int output = -1;           // An output that may be computed in place.
  };

  void AssignTiles();

  std::vector<Instruction> instructions_;
  std::vector<NodeId> order_;  // Inputs first, so that all are read before any output is written.
  std::vector<Elements<T>> inputs_;
  std::vector<T> scalars_;
  std::vector<std::pair<Elements<T>, NodeId>> outputs_;
  int tiles_ = 0;
  int64_t tile_size_ = 0;
};

// One thread's tiles.
template <typename T>
class Evaluator {
 public:
  explicit Evaluator(const Program<T>& program, PhiloxKey key = {});

  // Computes elements [first, first + count) of the domain, at most kTileSize, and stores the
  // outputs. Returns the last node's values, which are valid until the next call.
  const T* Evaluate(int64_t first, int64_t count);

 private:
  void Execute(NodeId id, int64_t first, int64_t count);

  const Program<T>& program_;
  const SimdKernels<T>& simd_ = Simd<T>();
  const PhiloxKey key_;
  std::unique_ptr<T[]> storage_;  // NOLINT(modernize-avoid-c-arrays): a vector would zero it
  T* tiles_;
  std::vector<const T*> values_;
};

}  // namespace cleat::internal::cpu
