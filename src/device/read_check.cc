#include "device/read_check.h"

#include "device/engine.h"

namespace cleat::internal {
namespace {

// Not by Engine::Download, which would throw the failures of other work.
std::vector<std::byte> ContentsOf(BlockImpl& block, Engine& engine, Lane& lane) {
  std::vector<std::byte> bytes(block.size());
  if (bytes.empty()) return bytes;
  const BlockHandle destination = BorrowBlock(bytes.data(), bytes.size());
  const auto whole = [&](BlockImpl* of) {
    return View::Packed(of, DType::kU8, {std::ssize(bytes)});
  };
  Work copy;
  Plan(engine, copy).Add({Copy{"check_access", whole(destination.get()), whole(&block)}});
  for (const Launch& launch : copy.launches) launch.run(lane);
  return bytes;
}

}  // namespace

void RunCheckingReads(std::string_view name, const Footprint& footprint, Engine& engine, Lane& lane,
                      const std::function<void()>& run) {
  std::vector<std::pair<BlockImpl*, std::vector<std::byte>>> before;
  for (const auto& [block, begin, end] : footprint.reads) {
    if (footprint.Allows(*block, Access::kWrite)) continue;
    before.emplace_back(block.get(), ContentsOf(*block, engine, lane));
  }
  run();
  for (const auto& [block, contents] : before) {
    Require(ContentsOf(*block, engine, lane) == contents,
            "{}: writes {} that is not in its write list", name, *block);
  }
}

}  // namespace cleat::internal
