#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace cleat {

// Where a block's bytes are. The host can address all but kDevice.
enum class Place {
  kBorrowed,  // The caller's own memory.
  kHost,      // Ordinary, pageable memory.
  kPinned,    // Host memory that the device copies to and from at full speed.
  kDevice,    // The device's own memory.
};

// Untyped bytes, made by Device::NewBlock. A block remembers the work that reads and writes it.
class Block {
 public:
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  size_t size() const { return size_; }
  Place place() const { return place_; }

  // The bytes of a block that the host can address; null if it is empty. data() first waits for
  // pending writes, and mutable_data() for pending reads too, so ask again after submitting more
  // work. Both throw InvalidArgument for a kDevice block, and report a failure of that work.
  const void* data() const;
  void* mutable_data();

  // The same bytes, for another library that may read or write them whenever no work on the block
  // is pending. It waits as mutable_data() does, but Backward does not count it as a write.
  void* shared_data();

 protected:
  Block(size_t size, Place place) : size_(size), place_(place) {}
  ~Block() = default;

 private:
  size_t size_;
  Place place_;
};

// Bytes [begin, end) of a block.
struct ByteRange {
  // A number that grows whenever work that may write these bytes is submitted or recorded, so that
  // an autograd can tell that what it saved has changed. An Exec and mutable_data() count for the
  // whole block.
  uint64_t version() const;

  Block* block = nullptr;
  int64_t begin = 0;
  int64_t end = 0;
};

// Owns a block together with its copies, as a std::shared_ptr would. Device::NewSharedBlock makes
// one. When the last goes, the block is given back as by FreeBlock. Keep the device alive
// meanwhile.
class SharedBlock {
 public:
  SharedBlock() = default;
  explicit SharedBlock(Block* block);  // One more owner of any live block.
  SharedBlock(const SharedBlock& other) : SharedBlock(other.block_) {}
  SharedBlock(SharedBlock&& other) noexcept = default;
  SharedBlock& operator=(SharedBlock other) noexcept {
    block_.swap(other.block_);
    return *this;
  }
  ~SharedBlock();

  Block* get() const { return block_.get(); }

  // How many SharedBlocks own the block. Work and sequences that use it do not count.
  int use_count() const;

 private:
  friend class Device;
  explicit SharedBlock(std::shared_ptr<Block> block);

  std::shared_ptr<Block> block_;
};

}  // namespace cleat
