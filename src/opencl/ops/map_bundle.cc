// The members' work-items follow each other, and each member has its own arguments.
#include <algorithm>

#include "base/arithmetic.h"
#include "opencl/programs/formula_kernel.h"

namespace cleat::internal::opencl {
namespace {

ProgramSource BundleSource(const MapBundle& op, std::span<const FormulaKernel> formulas,
                           const Backend& backend) {
  ProgramSource source = backend.NewProgram(fmt::format("{} (small maps)", op.name), DType::kF32);
  DefineWidth(source, formulas[0].width());
  source.Include({"programs/formula.cl"});
  std::string parameters;
  std::string calls;
  for (size_t i = 0; i < formulas.size(); ++i) {
    for (const char* name : {"index_t", "Arguments", "locate_origin", "locate", "map_member"}) {
      source.text += fmt::format("#undef {0}\n#define {0} {0}_{1}\n", name, i);
    }
    formulas[i].DefineIn(source, backend);
    source.Define("STORE_OUTPUTS", formulas[i].StoreStatements(op.maps[i].outputs));
    source.Include({"ops/map_bundle.cl"});
    const std::string buffer = fmt::format("buffer{{}}_{}, ", i);
    parameters +=
        fmt::format("{1}{2}const Arguments_{0} arguments_{0}, uint begin_{0}, uint end_{0}", i,
                    i > 0 ? ", " : "", formulas[i].ForEachBuffer("__global void* " + buffer));
    calls += fmt::format(
        "  if (own >= begin_{0} && own < end_{0}) map_member_{0}({1}arguments_{0}, own - "
        "begin_{0});\n",
        i, formulas[i].ForEachBuffer(buffer));
  }
  source.text += fmt::format(
      "__kernel void map_bundle({}) {{\n  const uint own = get_global_id(0) * WIDTH;\n{}}}\n",
      parameters, calls);
  return source;
}

}  // namespace

template <>
void Prepare(MapBundle& op, const Backend& backend, Plan& plan) {
  bool in_vectors = true;
  for (Map& map : op.maps) {
    SimplifyAxes(map);
    in_vectors = in_vectors && FormulaKernel(map, /*allow_vectors=*/true).width() > 1;
  }
  std::vector<FormulaKernel> formulas;
  std::string key;
  size_t words = 0;
  for (const Map& map : op.maps) {
    FormulaKernel& formula = formulas.emplace_back(map, in_vectors);
    formula.ShareBuffers();
    key += formula.Key('B', map.outputs);
    words += formula.operands().size() + formula.Words().size() + 1;
  }
  if (words > backend.device.parameter_bytes / sizeof(int64_t)) {
    for (Map& map : op.maps) plan.Add({std::move(map)});
    return;
  }

  KernelCall call(
      backend.Kernel(key, "map_bundle", [&] { return BundleSource(op, formulas, backend); }));
  // Whole work-groups, so that none runs two formulas.
  const int64_t granule = call.group_size() * formulas[0].width();
  int64_t begin = 0;
  for (size_t i = 0; i < formulas.size(); ++i) {
    const int64_t count = op.maps[i].formula.domain.count();
    formulas[i].AppendTo(call);
    call.With(static_cast<uint32_t>(begin), static_cast<uint32_t>(begin + count));
    begin += RoundUp(count, granule);
  }
  call.Over(begin / granule, call.group_size()).AddTo(plan, "ops/map_bundle.cl");
}

}  // namespace cleat::internal::opencl
