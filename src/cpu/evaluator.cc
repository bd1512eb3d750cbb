#include "cpu/evaluator.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
#include "op/random.h"

namespace cleat::internal::cpu {
namespace {

constexpr int64_t kCacheLine = 64;

// As op/random.h defines them.
template <typename T>
void DrawUniforms(PhiloxKey key, uint64_t uniform, int64_t first, int64_t count, T* values) {
  const auto draw = [&](uint64_t stream, auto use) {
    std::array<uint32_t, kTileSize + 4> words;  // NOLINT(*-member-init): filled on the next line
    Philox(key, first / 4 + (stream << Random::kStreamShift), CeilDiv(first % 4 + count, 4),
           words.data());
    for (int64_t i = 0; i < count; ++i) use(values[i], words[first % 4 + i]);
  };
  if constexpr (std::is_same_v<T, float>) {
    draw(2 * uniform,
         [](T& value, uint32_t word) { value = static_cast<T>(word >> 8) * 0x1p-24F; });
  } else if constexpr (std::is_same_v<T, double>) {
    draw(2 * uniform, [](T& value, uint32_t word) { value = word * 0x1p-32; });
    draw(2 * uniform + 1, [](T& value, uint32_t word) { value += (word >> 11) * 0x1p-53; });
  }
}

}  // namespace

template <typename T>
Program<T>::Program(const Formula& formula, const std::vector<Map::Output>& outputs)
    : tile_size_(std::min(kTileSize, formula.domain.count())) {
  inputs_.reserve(formula.inputs.size());
  for (const View& input : formula.inputs) inputs_.emplace_back(input);
  for (const Scalar& scalar : formula.scalars) scalars_.push_back(scalar.As<T>());

  instructions_.reserve(formula.nodes.size());
  for (const Node& node : formula.nodes) {
    Instruction instruction{node};
    if (node.primitive == Primitive::kInput) {
      const View& input = formula.inputs[node.operands[0]];
      instruction.is_constant = inputs_[node.operands[0]].is_constant();
      // A single output is written last, and each element after it has been read.
      instruction.must_copy = outputs.size() > 1 &&
                              std::any_of(outputs.begin(), outputs.end(), [&](const auto& output) {
                                return MayOverlap(output.view, input);
                              });
    } else if (node.primitive != Primitive::kUniform) {
      instruction.is_constant =
          std::all_of(node.operands.begin(), node.operands.begin() + InfoOf(node.primitive).arity,
                      [&](NodeId operand) { return instructions_[operand].is_constant; });
    }
    instructions_.push_back(instruction);
  }
  for (const Map::Output& output : outputs) {
    instructions_[output.node].output = static_cast<int>(outputs_.size());
    outputs_.emplace_back(Elements<T>(output.view), output.node);
  }

  order_.reserve(instructions_.size());
  for (const bool inputs : {true, false}) {
    for (size_t id = 0; id < instructions_.size(); ++id) {
      if ((formula.nodes[id].primitive == Primitive::kInput) == inputs) order_.push_back(id);
    }
  }
  AssignTiles();
}

// A tile is reused once its last reader has run, which keeps long formulas in the cache.
template <typename T>
void Program<T>::AssignTiles() {
  const auto operands_of = [](const Instruction& instruction) {
    return std::span(instruction.node.operands.data(), InfoOf(instruction.node.primitive).arity);
  };
  std::vector<int> readers(instructions_.size());
  for (const Instruction& instruction : instructions_) {
    for (const NodeId operand : operands_of(instruction)) ++readers[operand];
  }
  for (const auto& [elements, node] : outputs_) ++readers[node];

  std::vector<int> free_tiles;
  for (const NodeId id : order_) {
    Instruction& instruction = instructions_[id];
    for (const NodeId operand : operands_of(instruction)) {
      const Instruction& source = instructions_[operand];
      if (--readers[operand] == 0 && !source.is_constant) free_tiles.push_back(source.tile);
    }
    if (instruction.is_constant || free_tiles.empty()) {
      instruction.tile = tiles_++;
    } else {
      instruction.tile = free_tiles.back();
      free_tiles.pop_back();
    }
  }
}

template <typename T>
Evaluator<T>::Evaluator(const Program<T>& program, PhiloxKey key)
    : program_(program),
      key_(key),
      storage_(new T[program.tiles_ * program.tile_size_ + kCacheLine / sizeof(T)]),
      tiles_(storage_.get() +
             -reinterpret_cast<uintptr_t>(storage_.get()) % kCacheLine / sizeof(T)),
      values_(program.instructions_.size()) {
  for (const NodeId id : program.order_) {
    if (program.instructions_[id].is_constant) Execute(id, 0, program.tile_size_);
  }
}

template <typename T>
void Evaluator<T>::Execute(NodeId id, int64_t first, int64_t count) {
  const auto& instruction = program_.instructions_[id];
  const auto& [primitive, operands] = instruction.node;
  T* result = tiles_ + instruction.tile * program_.tile_size_;
  if (primitive == Primitive::kInput) {
    const Elements<T>& input = program_.inputs_[operands[0]];
    if (T* direct = instruction.must_copy ? nullptr : input.Direct(first, count)) {
      result = direct;
    } else {
      input.Load(first, count, result);
    }
  } else if (primitive == Primitive::kScalar) {
    std::fill_n(result, count, program_.scalars_[operands[0]]);
  } else if (primitive == Primitive::kUniform) {
    DrawUniforms(key_, operands[0], first, count, result);
  } else {
    if (instruction.output >= 0 && !instruction.is_constant) {
      T* direct = program_.outputs_[instruction.output].first.Direct(first, count);
      if (direct != nullptr) result = direct;
    }
    simd_.primitives[static_cast<size_t>(primitive)](values_[operands[0]], values_[operands[1]],
                                                     values_[operands[2]], result, count);
  }
  values_[id] = result;
}

template <typename T>
const T* Evaluator<T>::Evaluate(int64_t first, int64_t count) {
  for (const NodeId id : program_.order_) {
    if (!program_.instructions_[id].is_constant) Execute(id, first, count);
  }
  for (const auto& [elements, node] : program_.outputs_) {
    if (elements.Direct(first, count) != values_[node]) elements.Store(first, count, values_[node]);
  }
  return values_.back();
}

template class Program<float>;
template class Program<double>;
template class Program<int64_t>;
template class Evaluator<float>;
template class Evaluator<double>;
template class Evaluator<int64_t>;

}  // namespace cleat::internal::cpu
