// Map, and Random, which is a Map with a key.
#include <algorithm>

#include "base/arithmetic.h"
#include "opencl/programs/formula_kernel.h"

namespace cleat::internal::opencl {
namespace {

constexpr int64_t kShortestSideWorthSquares = 32;
constexpr int64_t kFewestElementsToUnroll = 1 << 19;
constexpr size_t kMostNodesToUnroll = 12;
// Each buffer argument costs NVIDIA's driver 0.3 us a launch. Maps with fewer are the common eager
// ones, which should need one program in place or not.
constexpr size_t kFewestOperandsToShareBuffers = 8;

// Reads the first input that lies across the outputs through local memory, if there is one.
bool TryTransposing(Map& map, const Backend& backend, Plan& plan) {
  const int last = map.formula.domain.rank() - 1;
  if (last == 0 || map.formula.domain[last] < kShortestSideWorthSquares) return false;
  if (map.formula.IsPositional()) return false;
  const auto adjacent_axis = [&](const Node& node) {
    if (node.primitive != Primitive::kInput) return last;
    const View& input = map.formula.inputs[node.operands[0]];
    int axis = input.strides[last] > 1 ? 0 : last;
    while (axis < last &&
           (input.strides[axis] != 1 || input.shape[axis] < kShortestSideWorthSquares)) {
      ++axis;
    }
    return axis;
  };
  const auto crossing = std::ranges::find_if(
      map.formula.nodes, [&](const Node& node) { return adjacent_axis(node) < last; });
  if (crossing == map.formula.nodes.end()) return false;

  const int axis = adjacent_axis(*crossing);
  std::swap(map.formula.domain[axis], map.formula.domain[last - 1]);
  map.Visit([&](View& view, Access) {
    std::swap(view.shape[axis], view.shape[last - 1]);
    std::swap(view.strides[axis], view.strides[last - 1]);
  });
  crossing->primitive = Primitive::kAccumulator;
  const DType stored = map.formula.inputs[crossing->operands[0]].dtype;
  const int64_t side = SizeOf(stored) > 4 ? 32 : 64;  // Half of the least local memory.
  const FormulaKernel formula(map, /*allow_vectors=*/false);
  KernelCall call = formula.Call(backend.Kernel(formula.Key('x', map.outputs), "map", [&] {
    ProgramSource source = formula.Source(backend, "transposing map", crossing->type);
    source.Define("STORE_OUTPUTS", formula.StoreStatements(map.outputs));
    source.Define("SIDE", side);
    source.Define("CROSSING", crossing->operands[0]);
    source.Define("CROSSING_TYPE", stored);
    source.Include({"ops/map_transposing.cl"});
    return source;
  }));
  Shape squares = map.formula.domain;
  for (const int i : {last - 1, last}) squares[i] = CeilDiv(squares[i], side);
  call.Over(squares.count(), call.group_size()).AddTo(plan, "ops/map_transposing.cl");
  return true;
}

// With one small load for each work-item, too few bytes are in flight to keep the memory busy.
int TurnsFor(const Map& map, int64_t width, const PhysicalDevice& device) {
  const Formula& formula = map.formula;
  if (width == 1)
    return formula.domain.count() >= kFewestElementsToUnroll &&
                   formula.nodes.size() <= kMostNodesToUnroll
               ? 4
               : 1;
  size_t bytes = 0;
  for (const View& input : formula.inputs) {
    if (IsWritable(input)) bytes += SizeOf(input.dtype);
  }
  // Of one input of halves. The size is left out, so that a small one and a large one share a
  // program.
  return device.type == "GPU" && bytes == 2 && formula.nodes.size() <= 2 * kMostNodesToUnroll ? 2
                                                                                              : 1;
}

void PrepareMap(Map& map, const Random* random, const Backend& backend, Plan& plan) {
  SimplifyAxes(map);
  if (random == nullptr && TryTransposing(map, backend, plan)) return;
  FormulaKernel formula(map, /*allow_vectors=*/true);
  if (formula.operands().size() >= kFewestOperandsToShareBuffers) formula.ShareBuffers();

  const int64_t count = map.formula.domain.count();
  const int turns = random == nullptr ? TurnsFor(map, formula.width(), backend.device) : 1;

  CompiledKernel& kernel =
      backend.Kernel(formula.Key('m', map.outputs) + static_cast<char>(turns), "map", [&] {
        ProgramSource source = formula.Source(backend, "map");
        source.Define("STORE_OUTPUTS", formula.StoreStatements(map.outputs));
        source.Define("TURNS", turns);
        source.Define("IS_RANDOM", map.formula.uniforms > 0);
        if (map.formula.uniforms > 0) source.Include({"ops/random.cl"});
        source.Include({"ops/map.cl"});
        return source;
      });

  KernelCall call = formula.Call(kernel);
  const int64_t group = call.group_size();
  call.With(count);
  if (map.formula.uniforms > 0) call.With(random->state, random->key.seed, random->key.draws);
  call.Over(CeilDiv(count, group * turns * formula.width()), group);
  call.AddTo(plan, "ops/map.cl");
}

}  // namespace

template <>
void Prepare(Map& op, const Backend& backend, Plan& plan) {
  if (op.formula.domain.count() > 0) PrepareMap(op, nullptr, backend, plan);
}

template <>
void Prepare(Random& op, const Backend& backend, Plan& plan) {
  if (op.map.formula.domain.count() == 0) return;
  PrepareMap(op.map, &op, backend, plan);
  if (!op.state) return;
  CompiledKernel& next_draw = backend.Kernel("next_draw", "next_draw", [] {
    ProgramSource source{"next_draw"};
    source.Include({"ops/next_draw.cl"});
    return source;
  });
  KernelCall(next_draw).With(*op.state).AddTo(plan, "ops/next_draw.cl");
}

}  // namespace cleat::internal::opencl
