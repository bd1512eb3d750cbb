#include "device/plan.h"

#include <iterator>

#include "device/engine.h"
#include "device/parallel.h"

namespace cleat::internal {

Plan::~Plan() {
  if (shelf_ != nullptr) shelf_->merge(borrowed_);
}

void Plan::Add(Op op) { engine_.Prepare(std::move(op), *this); }

void Plan::AddSideBySide(std::string_view how, int parts, const std::function<void(int)>& add) {
  if (parts == 1) return add(0);
  std::vector<std::vector<Launch>> launches(parts);
  for (int part = 0; part < parts; ++part) {
    const auto first = std::ssize(work_.launches);
    add(part);
    std::move(work_.launches.begin() + first, work_.launches.end(),
              std::back_inserter(launches[part]));
    work_.launches.resize(first);
  }
  Add(how, [parts, launches = std::move(launches)](Lane& lane) {
    RunParts(parts, [&](int part) {
      for (const Launch& launch : launches[part]) launch.run(lane);
    });
  });
}

bool Plan::Attempt(const std::function<bool()>& add) {
  const size_t launches = work_.launches.size();
  const size_t writes = work_.footprint.writes.size();
  const size_t stand_ins = stand_ins_ != nullptr ? stand_ins_->size() : 0;
  if (add()) return true;
  if (stand_ins_ != nullptr) stand_ins_->resize(stand_ins);
  work_.launches.resize(launches);
  work_.footprint.writes.resize(writes);
  return false;
}

View Plan::Scratch(DType dtype, const Shape& shape, Place place) {
  const size_t size = shape.count() * SizeOf(dtype);
  const bool is_shared = shelf_ != nullptr && place == Place::kDevice && size > 0;
  BlockHandle block;
  if (stand_ins_ != nullptr) {
    block = stand_ins_->emplace_back(BlockImpl::NewStandIn(size, engine_.PoolFor(place)));
  } else if (is_shared && shelf_->lower_bound(size) != shelf_->end()) {
    block = std::move(shelf_->extract(shelf_->lower_bound(size)).mapped());
  } else {
    block = engine_.NewDeferredBlock(size, place);
    engine_.GiveMemory(*block);
  }
  if (is_shared) borrowed_.emplace(block->size(), block);
  work_.footprint.Add(*block, Access::kWrite);
  return View::Packed(block.get(), dtype, shape);
}

void Plan::AddCopyVia(const Copy& op, DType dtype, Place place) {
  const View between = Scratch(dtype, op.domain(), place);
  Add({Copy{op.name, between, op.source, op.gather}});
  Add({Copy{op.name, op.destination, between, std::nullopt, op.scatter}});
}

}  // namespace cleat::internal
