// Runs a formula a tile at a time, in passes over arrays that stay in the first-level cache, so
// that memory is crossed once however long the formula is. A pass is one node, or a chain of cheap
// ones.
#pragma once

#include <memory>
#include <vector>

#include "cpu/simd.h"
#include "ir/elements.h"
#include "ir/map.h"

namespace cleat::internal::cpu {

inline constexpr int64_t kTileSize = 1024;

// A formula with its tiles assigned. Shared by the threads that run it.
class Program {
 public:
  // Without outputs, the last node is the result.
  Program(const Formula& formula, const std::vector<Map::Output>& outputs);

  // Where the values of elements [first, first + count) already are, if the formula is a bare
  // input.
  const void* Direct(int64_t first, int64_t count) const {
    return instructions_.size() == 1 && !inputs_.empty() ? inputs_[0].Direct(first, count)
                                                         : nullptr;
  }

 private:
  friend class Evaluator;

  struct Instruction {
    Node node;
    SimdKernel kernel = nullptr;
    Converter narrow = nullptr;  // The two halves of a kConvert.
    Converter widen = nullptr;
    int tile = 0;
    bool is_constant = false;  // The same for every element, so computed once.
    bool must_copy = false;    // An input that is stored after an output may have overwritten it.
    bool bypasses_cache = false;
    int readers = 0;  // Nodes and outputs.
    int output = -1;  // An output that may be computed in place.
  };

  struct Output {
    Elements elements;
    NodeId node;
  };

  // Nodes [begin, end) of order_.
  struct Pass {
    size_t begin;
    size_t end;
    std::vector<ChainStep> chain = {};  // Empty for a single node that no chain takes.
  };

  void AddInstruction(const Node& node);
  void ChooseOutputsInPlace(const Formula& formula, const std::vector<Map::Output>& outputs);
  void AssignTiles();
  void FormPasses();
  bool IsLongRun(NodeId id) const;  // Whether it is an input that is worth fetching ahead.
  std::vector<ChainStep> ChainFor(const Pass& pass) const;

  std::vector<Instruction> instructions_;
  std::vector<NodeId> constants_;
  std::vector<NodeId> order_;  // Of the others, leaves first.
  std::vector<Pass> passes_;
  std::vector<Elements> inputs_;
  std::vector<Scalar> scalars_;
  std::vector<Output> outputs_;
  bool bypasses_cache_ = false;
  int tiles_ = 0;
  int64_t count_;
  int64_t tile_size_;
  int64_t tile_bytes_ = 0;
};

// One thread's tiles.
class Evaluator {
 public:
  explicit Evaluator(const Program& program, PhiloxKey key = {});
  Evaluator(const Evaluator&) = delete;
  Evaluator& operator=(const Evaluator&) = delete;
  ~Evaluator();

  // Computes elements [first, first + count) of the domain, at most kTileSize, and stores the
  // outputs. Returns the last node's values, which are valid until the next call. `accumulator` has
  // the values of a kAccumulator node.
  const void* Evaluate(int64_t first, int64_t count, const void* accumulator = nullptr);

 private:
  std::byte* Tile(int index) const { return tiles_ + index * program_.tile_bytes_; }
  std::byte* Destination(const Program::Instruction& instruction, int64_t first,
                         int64_t count) const;
  void RunChain(const Program::Pass& pass, int64_t first, int64_t count);
  const void* Execute(const Program::Instruction& instruction, int64_t first, int64_t count);

  const Program& program_;
  const PhiloxKey key_;
  // The tiles, then each node's values. A small op would spend a tenth of its time allocating them.
  std::array<std::byte, 8192> small_storage_;
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): a vector would zero it
  std::unique_ptr<std::byte[]> large_storage_;
  std::byte* tiles_;
  const void** values_;
  const void* accumulator_ = nullptr;
};

}  // namespace cleat::internal::cpu
