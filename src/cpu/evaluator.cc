#include "cpu/evaluator.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "base/arithmetic.h"
#include "ir/random.h"

namespace cleat::internal::cpu {
namespace {

constexpr int64_t kCacheLine = 64;

// An output this large will have left the cache before anything reads it, so fetching the lines
// that it overwrites would only waste a trip to memory.
constexpr int64_t kBypassCacheBytes = 32 << 20;

constexpr int64_t kShortestChained = 64;

// Fewer elements than this are likely to be in the second-level cache already.
constexpr int64_t kFewestPrefetched = 1 << 17;

// As ir/random.h defines them.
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

Program::Program(const Formula& formula, const std::vector<Map::Output>& outputs)
    : scalars_(formula.scalars),
      count_(formula.domain.count()),
      tile_size_(std::min(kTileSize, count_)) {
  std::vector<DType> input_types(formula.inputs.size());
  size_t widest = 0;
  for (const Node& node : formula.nodes) {
    if (node.primitive == Primitive::kInput) input_types[node.operands[0]] = node.type;
    widest = std::max({widest, SizeOf(node.type), SizeOf(node.via)});
  }
  tile_bytes_ = RoundUp(tile_size_ * static_cast<int64_t>(widest), kCacheLine);
  inputs_.reserve(formula.inputs.size());
  for (size_t i = 0; i < input_types.size(); ++i) {
    inputs_.emplace_back(formula.inputs[i], input_types[i]);
  }

  instructions_.reserve(formula.nodes.size());
  for (const Node& node : formula.nodes) AddInstruction(node);
  order_.reserve(instructions_.size());
  for (const bool leaves : {true, false}) {
    for (size_t id = 0; id < instructions_.size(); ++id) {
      if (instructions_[id].node.sources().empty() != leaves) continue;
      (instructions_[id].is_constant ? constants_ : order_).push_back(id);
    }
  }
  ChooseOutputsInPlace(formula, outputs);
  AssignTiles();
  FormPasses();
}

void Program::AddInstruction(const Node& node) {
  Instruction instruction{node, SimdKernelFor(node.primitive, node.type)};
  const std::span<const NodeId> sources = node.sources();
  if (node.primitive == Primitive::kInput) {
    instruction.is_constant = inputs_[node.operands[0]].is_constant();
  } else if (node.primitive == Primitive::kScalar || !sources.empty()) {
    instruction.is_constant = std::all_of(sources.begin(), sources.end(), [&](NodeId source) {
      return instructions_[source].is_constant;
    });
  }
  if (node.primitive == Primitive::kConvert) {
    instruction.narrow = StorerFor(node.via, instructions_[sources[0]].node.type);
    instruction.widen = LoaderFor(node.via, node.type);
  }
  for (const NodeId source : sources) ++instructions_[source].readers;
  instructions_.push_back(instruction);
}

// A value can go straight to its output once all who read the input there have run.
void Program::ChooseOutputsInPlace(const Formula& formula,
                                   const std::vector<Map::Output>& outputs) {
  std::vector<size_t> last_reader(instructions_.size());
  for (size_t id = 0; id < instructions_.size(); ++id) {
    last_reader[id] = id;
    for (const NodeId source : formula.nodes[id].sources()) last_reader[source] = id;
  }
  for (const auto& [view, node] : outputs) {
    bool is_read = false;
    bool is_read_later = false;
    for (size_t id = 0; id < instructions_.size(); ++id) {
      const Node& input = formula.nodes[id];
      if (input.primitive != Primitive::kInput ||
          !MayOverlap(formula.inputs[input.operands[0]], view)) {
        continue;
      }
      is_read = true;
      is_read_later |= last_reader[id] > node;
      instructions_[id].must_copy = std::any_of(
          outputs.begin(), outputs.end(), [&](const auto& output) { return output.node == id; });
    }
    const Elements elements(view, formula.nodes[node].type);
    Instruction& instruction = instructions_[node];
    if (!is_read_later && !instruction.is_constant) {
      instruction.output = static_cast<int>(outputs_.size());
    }
    instruction.bypasses_cache = !is_read && instruction.readers == 0 && instruction.output >= 0 &&
                                 view.dtype == instruction.node.type && view.IsPacked() &&
                                 view.count() * elements.stored_size() >= kBypassCacheBytes;
    bypasses_cache_ |= instruction.bypasses_cache;
    ++instruction.readers;
    outputs_.push_back({elements, node});
  }
  if (outputs.empty()) ++instructions_.back().readers;
}

void Program::FormPasses() {
  const auto type_in_chain = [&](size_t position) -> std::optional<DType> {
    const Node& node = instructions_[order_[position]].node;
    const bool is_taken = ChainStep::Takes(node.primitive) && IsFloating(node.type);
    return is_taken && tile_size_ >= kShortestChained ? std::optional(node.type) : std::nullopt;
  };
  passes_.reserve(order_.size());
  for (size_t begin = 0; begin < order_.size(); begin = passes_.back().end) {
    Pass& pass = passes_.emplace_back(Pass{begin, begin + 1});
    if (!type_in_chain(begin)) continue;
    while (pass.end < order_.size() && type_in_chain(pass.end) == type_in_chain(begin)) ++pass.end;
    pass.chain = ChainFor(pass);
  }
}

bool Program::IsLongRun(NodeId id) const {
  const Node& node = instructions_[id].node;
  return node.primitive == Primitive::kInput && count_ >= kFewestPrefetched &&
         inputs_[node.operands[0]].Direct(0, count_) != nullptr;
}

// Each node leaves its value in the registers, and stores it unless only the next one reads it.
std::vector<ChainStep> Program::ChainFor(const Pass& pass) const {
  std::vector<ChainStep> steps;
  std::vector<uint8_t> is_fetched(instructions_.size());
  const auto add = [&](uint8_t code, NodeId first, NodeId second) {
    steps.push_back({code,
                     {first, second},
                     {instructions_[first].is_constant, instructions_[second].is_constant}});
  };
  for (size_t position = pass.begin; position < pass.end; ++position) {
    const Node& node = instructions_[order_[position]].node;
    const std::span<const NodeId> sources = node.sources();
    const int held = position > pass.begin ? order_[position - 1] : -1;
    const bool holds_first = sources[0] == held;
    const bool holds_last = !holds_first && sources.size() == 2 && sources[1] == held;
    if (held >= 0 && instructions_[held].readers == 1 && (holds_first || holds_last))
      steps.pop_back();

    for (const NodeId source : sources) {
      if (IsLongRun(source) && is_fetched[source]++ == 0) {
        add(ChainStep::kPrefetch, source, source);
      }
    }
    if (!holds_first && !holds_last) add(ChainStep::kLoad, sources[0], sources[0]);
    add(ChainStep::Code(holds_last ? ChainStep::kApplyLast : ChainStep::kApply, node.primitive),
        holds_last || sources.size() == 1 ? sources[0] : sources[1], sources.back());
    const bool streams = instructions_[order_[position]].bypasses_cache;
    add(streams ? ChainStep::kStream : ChainStep::kStore, order_[position], order_[position]);
  }
  return steps;
}

// A tile is reused once its last reader has run, which keeps long formulas in the cache.
void Program::AssignTiles() {
  std::vector<int> readers(instructions_.size());
  for (size_t id = 0; id < readers.size(); ++id) readers[id] = instructions_[id].readers;
  tiles_ = 1;  // The first holds what a kConvert has narrowed.
  for (const NodeId id : constants_) instructions_[id].tile = tiles_++;
  std::vector<int> free_tiles;
  for (const NodeId id : order_) {
    Instruction& instruction = instructions_[id];
    for (const NodeId source : instruction.node.sources()) {
      const Instruction& read = instructions_[source];
      if (--readers[source] == 0 && !read.is_constant) free_tiles.push_back(read.tile);
    }
    if (free_tiles.empty()) free_tiles.push_back(tiles_++);
    instruction.tile = free_tiles.back();
    free_tiles.pop_back();
  }
}

Evaluator::Evaluator(const Program& program, PhiloxKey key) : program_(program), key_(key) {
  const size_t tile_bytes = program.tiles_ * program.tile_bytes_;
  const size_t nodes = program.instructions_.size();
  const size_t bytes = kCacheLine + tile_bytes + nodes * sizeof(void*);
  if (bytes > small_storage_.size()) large_storage_.reset(new std::byte[bytes]);
  tiles_ = large_storage_ ? large_storage_.get() : small_storage_.data();
  tiles_ += -reinterpret_cast<uintptr_t>(tiles_) % kCacheLine;
  values_ = reinterpret_cast<const void**>(tiles_ + tile_bytes);
  std::uninitialized_fill_n(values_, nodes, nullptr);
  for (const NodeId id : program.constants_) {
    values_[id] = Execute(program.instructions_[id], 0, program.tile_size_);
  }
}

Evaluator::~Evaluator() {
  if (program_.bypasses_cache_) AwaitStreamedStores();
}

std::byte* Evaluator::Destination(const Program::Instruction& instruction, int64_t first,
                                  int64_t count) const {
  if (instruction.output < 0) return Tile(instruction.tile);
  std::byte* direct = program_.outputs_[instruction.output].elements.Direct(first, count);
  return direct != nullptr ? direct : Tile(instruction.tile);
}

void Evaluator::RunChain(const Program::Pass& pass, int64_t first, int64_t count) {
  const std::span ids(&program_.order_[pass.begin], pass.end - pass.begin);
  for (const NodeId id : ids) values_[id] = Destination(program_.instructions_[id], first, count);
  const DType type = program_.instructions_[ids[0]].node.type;
  const auto chain = type == DType::kF32 ? Simd<float>().chain : Simd<double>().chain;
  const auto done = static_cast<int64_t>(chain(pass.chain, values_, count));
  if (done == count) return;
  // What is left is less than a round, and goes a node at a time.
  const auto rest_of = [&](NodeId id) {
    return static_cast<std::byte*>(const_cast<void*>(values_[id])) + done * SizeOf(type);
  };
  for (const NodeId id : ids) {
    const Program::Instruction& instruction = program_.instructions_[id];
    const std::span<const NodeId> sources = instruction.node.sources();
    instruction.kernel(rest_of(sources[0]), rest_of(sources[sources.size() / 2]),
                       rest_of(sources.back()), rest_of(id), count - done);
  }
}

const void* Evaluator::Execute(const Program::Instruction& instruction, int64_t first,
                               int64_t count) {
  const Node& node = instruction.node;
  const auto& [a, b, c] = node.operands;
  std::byte* result = Tile(instruction.tile);
  if (instruction.kernel != nullptr) {
    result = Destination(instruction, first, count);
    instruction.kernel(values_[a], values_[b], values_[c], result, count);
  } else if (node.primitive == Primitive::kInput) {
    const Elements& input = program_.inputs_[a];
    const std::byte* direct = instruction.must_copy ? nullptr : input.Direct(first, count);
    if (direct != nullptr) return direct;
    input.Load(first, count, result);
  } else if (node.primitive == Primitive::kAccumulator) {
    return accumulator_;
  } else if (node.primitive == Primitive::kConvert) {
    instruction.narrow(Tile(0), 1, values_[a], 1, count);
    instruction.widen(result, 1, Tile(0), 1, count);
  } else {
    WithArithmeticType(node.type, [&]<typename T>(T) {
      const std::span values(reinterpret_cast<T*>(result), count);
      const NodeId leaf = node.operands[0];
      if (node.primitive == Primitive::kScalar) {
        std::fill(values.begin(), values.end(), program_.scalars_[leaf].As<T>());
      } else if (node.primitive == Primitive::kPosition) {
        std::iota(values.begin(), values.end(), first);
      } else {
        DrawUniforms(key_, leaf, first, count, values.data());
      }
    });
  }
  return result;
}

const void* Evaluator::Evaluate(int64_t first, int64_t count, const void* accumulator) {
  accumulator_ = accumulator;
  for (const Program::Pass& pass : program_.passes_) {
    const NodeId id = program_.order_[pass.begin];
    if (pass.chain.empty()) {
      values_[id] = Execute(program_.instructions_[id], first, count);
    } else {
      RunChain(pass, first, count);
    }
  }
  for (const auto& [elements, node] : program_.outputs_) {
    if (elements.Direct(first, count) != values_[node]) elements.Store(first, count, values_[node]);
  }
  return values_[program_.instructions_.size() - 1];
}

}  // namespace cleat::internal::cpu
