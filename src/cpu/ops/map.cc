// Map, a batch of them, and Random, which is a Map with a key.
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

constexpr int64_t kTilesPerThread = kElementsPerThread / kTileSize;

// Tiles [begin, end) of a domain of `count` elements.
void EvaluateTiles(const Program& program, PhiloxKey key, int64_t count, int64_t begin,
                   int64_t end) {
  Evaluator evaluator(program, key);
  for (int64_t i = begin * kTileSize; i < end * kTileSize; i += kTileSize) {
    evaluator.Evaluate(i, std::min(kTileSize, count - i));
  }
}

void PrepareMap(Map& map, const std::optional<View>& random_state, PhiloxKey given, int threads,
                Plan& plan) {
  const int64_t count = map.formula.domain.count();
  if (count == 0) return;
  SimplifyAxes(map);
  plan.Add("highway", [=, program = Program(map.formula, map.outputs)](Lane&) {
    const PhiloxKey key = random_state ? NextDraw(*random_state) : given;
    ParallelFor(
        threads, CeilDiv(count, kTileSize), kTilesPerThread,
        [&](int64_t begin, int64_t end) { EvaluateTiles(program, key, count, begin, end); });
  });
}

}  // namespace

template <>
void Prepare(Map& op, int threads, Plan& plan) {
  PrepareMap(op, std::nullopt, {}, threads, plan);
}
template <>
void Prepare(Random& op, int threads, Plan& plan) {
  PrepareMap(op.map, op.state, {op.key.seed, op.key.draws}, threads, plan);
}

template <>
void Prepare(MapBatch& op, int threads, Plan& plan) {
  struct Member {
    Program program;
    int64_t count;
    int64_t first_tile;
  };
  std::vector<Member> members;
  int64_t tiles = 0;
  for (const Map& map : op.maps) {
    members.push_back({{map.formula, map.outputs}, map.formula.domain.count(), tiles});
    tiles += CeilDiv(members.back().count, kTileSize);
  }
  plan.Add("highway", [threads, tiles, members = std::move(members)](Lane&) {
    ParallelFor(threads, tiles, kTilesPerThread, [&](int64_t begin, int64_t end) {
      for (const auto& [program, count, first_tile] : members) {
        const int64_t from = std::max<int64_t>(begin - first_tile, 0);
        const int64_t to = std::min(end - first_tile, CeilDiv(count, kTileSize));
        if (from < to) EvaluateTiles(program, {}, count, from, to);
      }
    });
  });
}

}  // namespace cleat::internal::cpu
