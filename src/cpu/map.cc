// Map, and Random, which is a Map with a key.
#include <algorithm>
#include <optional>

#include "base/arithmetic.h"
#include "cpu/evaluator.h"
#include "cpu/ops.h"
#include "device/parallel.h"

namespace cleat::internal::cpu {
namespace {

PhiloxKey NextDraw(const View& state) {
  auto* words = reinterpret_cast<uint64_t*>(state.host());
  return {words[0], words[1]++};
}

void PrepareMap(Map& map, const std::optional<View>& random_state, int threads, Plan& plan) {
  const int64_t count = map.formula.domain.count();
  if (count == 0) return;
  SimplifyAxes(map);
  plan.Add("highway", [=, program = Program(map.formula, map.outputs)](Lane&) {
    const PhiloxKey key = random_state ? NextDraw(*random_state) : PhiloxKey{};
    ParallelFor(threads, CeilDiv(count, kTileSize), kElementsPerThread / kTileSize,
                [&](int64_t begin, int64_t end) {
                  Evaluator evaluator(program, key);
                  for (int64_t i = begin * kTileSize; i < end * kTileSize; i += kTileSize) {
                    evaluator.Evaluate(i, std::min(kTileSize, count - i));
                  }
                });
  });
}

}  // namespace

void Prepare(Map op, int threads, Plan& plan) { PrepareMap(op, std::nullopt, threads, plan); }
void Prepare(Random op, int threads, Plan& plan) { PrepareMap(op.map, op.state, threads, plan); }

}  // namespace cleat::internal::cpu
