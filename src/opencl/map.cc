// Map, and Random, which is a Map with a key.
#include "base/arithmetic.h"
#include "opencl/formula_kernel.h"

namespace cleat::internal::opencl {
namespace {

void PrepareMap(Map& map, _cl_mem* random_state, const Backend& backend, Plan& plan) {
  SimplifyAxes(map);
  InlineVector<const View*, 4> outputs;
  for (const Map::Output& output : map.outputs) outputs.push_back(&output.view);
  const FormulaKernel formula(map.formula, outputs, /*allow_vectors=*/true);

  CompiledKernel& kernel = backend.Kernel(formula.Key('m', map.outputs), "map", [&] {
    ProgramSource source = formula.Source(backend, "map");
    source.Define("STORE_OUTPUTS", formula.StoreStatements(map.outputs));
    source.Define("IS_RANDOM", map.formula.uniforms > 0);
    if (map.formula.uniforms > 0) source.Include({"random.cl"});
    source.Include({"map.cl"});
    return source;
  });

  const int64_t count = map.formula.domain.count();
  KernelCall call = formula.Call(kernel);
  const int64_t group = call.group_size();
  call.With(count);
  if (map.formula.uniforms > 0) call.With(random_state);
  call.Over(CeilDiv(count / formula.width(), group), group);
  call.AddTo(plan, "map.cl");
}

}  // namespace

void Prepare(Map op, const Backend& backend, Plan& plan) {
  if (op.formula.domain.count() > 0) PrepareMap(op, nullptr, backend, plan);
}

void Prepare(Random op, const Backend& backend, Plan& plan) {
  if (op.map.formula.domain.count() == 0) return;
  PrepareMap(op.map, BufferOf(op.state), backend, plan);
  CompiledKernel& next_draw = backend.Kernel("next_draw", "next_draw", [] {
    ProgramSource source{"next_draw"};
    source.Include({"next_draw.cl"});
    return source;
  });
  KernelCall(next_draw).With(op.state).AddTo(plan, "next_draw.cl");
}

}  // namespace cleat::internal::opencl
