#include <array>
#include <utility>

#include "memory/access.h"
#include "memory/block_impl.h"
#include "memory/pool.h"

namespace cleat {
namespace {

void* HostAddress(const Block& block, internal::Access access) {
  internal::BlockImpl& impl = internal::Impl(block);
  internal::Require(block.place() != Place::kDevice,
                    "Block::data: the host cannot address {}; copy it to the host, or get its "
                    "buffer from the Context of an Exec",
                    impl);
  impl.was_addressed = true;
  internal::AwaitHostAccess(impl, access);
  if (access == internal::Access::kWrite) impl.Expose();
  return impl.host();
}

}  // namespace

const void* Block::data() const { return HostAddress(*this, internal::Access::kRead); }
void* Block::shared_data() { return HostAddress(*this, internal::Access::kWrite); }

void* Block::mutable_data() {
  void* bytes = shared_data();
  internal::Impl(*this).NoteWrite(0, static_cast<int64_t>(size()));
  return bytes;
}

uint64_t ByteRange::version() const {
  internal::Require(block != nullptr && begin >= 0, "ByteRange: needs a block and bytes of it");
  internal::Versions& versions = internal::Impl(*block).versions;
  const bool is_whole = begin == 0 && std::cmp_equal(end, block->size());
  return is_whole ? versions.latest() : versions.Of(begin, end);
}

SharedBlock::SharedBlock(std::shared_ptr<Block> block) : block_(std::move(block)) {
  if (block_) internal::Impl(*block_).owners.fetch_add(1, std::memory_order_relaxed);
}

SharedBlock::SharedBlock(Block* block)
    : SharedBlock(block != nullptr ? internal::Impl(*block).shared_from_this() : nullptr) {}

SharedBlock::~SharedBlock() {
  if (block_) --internal::Impl(*block_).owners;
}

int SharedBlock::use_count() const { return block_ ? internal::Impl(*block_).owners.load() : 0; }

std::string_view ToString(Place place) {
  constexpr std::array kNames = {"borrowed", "host", "pinned", "device"};
  return kNames.at(static_cast<size_t>(place));
}

namespace internal {

BlockImpl::BlockImpl(size_t size, Place place, std::unique_ptr<Memory> memory,
                     std::shared_ptr<Recycler> recycler, const void* address_space)
    : Block(size, place),
      memory_(memory.release()),
      recycler_(std::move(recycler)),
      address_space_(address_space) {
  WorkScope::AdoptNewBlock(*this);
}

BlockImpl::BlockImpl(size_t size, const std::shared_ptr<Pool>& pool, bool is_promised)
    : BlockImpl(size, pool->settings().place, nullptr, pool, pool->settings().address_space) {
  is_promised_ = is_promised;
  if (is_promised) pool->Promise(size);
}

BlockHandle BlockImpl::NewStandIn(size_t size, const Pool& pool) {
  BlockHandle block = std::make_shared<BlockImpl>(size, pool.settings().place, nullptr, nullptr,
                                                  pool.settings().address_space);
  block->is_stand_in_ = true;
  return block;
}

BlockImpl::~BlockImpl() {
  if (is_stand_in_) return;
  AwaitIfBorrowed();
  std::unique_ptr<Memory> memory(memory_.load());
  if (is_promised_ && !memory) static_cast<Pool&>(*recycler_).EndPromise(size());
  if (recycler_ && memory) recycler_->Recycle(std::move(memory));
}

Memory& BlockImpl::TakeMemory() const {
  Require<Error>(!is_stand_in_, "A stand-in has memory only during a launch");
  auto& pool = static_cast<Pool&>(*recycler_);
  std::unique_ptr<Memory> taken = pool.Acquire(size());
  Memory* other = nullptr;
  if (!memory_.compare_exchange_strong(other, taken.get())) {
    pool.Recycle(std::move(taken));  // Another thread came first.
    return *other;
  }
  if (is_promised_) pool.EndPromise(size());
  return *taken.release();
}

Backlog* BlockImpl::BacklogAgainst(Access access) const {
  const uint64_t serial = access == Access::kRead ? last_deferred_write_ : last_deferred_;
  if (serial == 0) return nullptr;
  Backlog* backlog = static_cast<Pool&>(*recycler_).backlog.get();
  return serial > backlog->issued() ? backlog : nullptr;
}

void BlockImpl::AwaitIfBorrowed() const noexcept {
  if (!recycler_ && size() > 0) AwaitIdle(memory());
}

BlockHandle BorrowBlock(const void* data, size_t size) {
  return std::make_shared<BlockImpl>(size, Place::kBorrowed, CallersMemory(data, size), nullptr,
                                     nullptr);
}

std::string ToString(const BlockImpl& block) {
  return fmt::format("a {} block of {} bytes", block.place(), block.size());
}

}  // namespace internal
}  // namespace cleat
