#pragma once

#include <cstddef>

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

}  // namespace cleat
