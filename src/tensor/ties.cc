#include "tensor/ties.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>

namespace cleat::internal {
namespace {

struct Entry {
  bool Meets(const Entry& other) const {
    return bytes.begin < other.bytes.end && other.bytes.begin < bytes.end &&
           Overlap(buffer, other.buffer);
  }

  GradNode* node;  // Alive while it is listed, though it may have no owner left.
  std::weak_ptr<GradNode> leaf;
  ops::View buffer;
  ByteRange bytes;
};

struct Listing {
  std::mutex mutex;
  std::unordered_map<const Block*, std::vector<Entry>> by_block;
};

Listing& TheListing() {
  static auto* const listing = new Listing;  // Global tensors go after it would.
  return *listing;
}

}  // namespace

void List(const std::shared_ptr<GradNode>& leaf) {
  const ops::View& buffer = leaf->buffer.view();
  const Entry own{leaf.get(), leaf, buffer, buffer.bytes()};
  const std::lock_guard lock(TheListing().mutex);
  std::vector<Entry>& neighbours = TheListing().by_block[buffer.block()];
  for (const Entry& other : neighbours) {
    if (other.Meets(own)) other.node->may_be_tied = leaf->may_be_tied = true;
  }
  neighbours.push_back(own);
  leaf->is_listed = true;
}

void Unlist(const GradNode& leaf) {
  const std::lock_guard lock(TheListing().mutex);
  const auto neighbours = TheListing().by_block.find(leaf.buffer.block());
  std::erase_if(neighbours->second, [&](const Entry& entry) { return entry.node == &leaf; });
  if (neighbours->second.empty()) TheListing().by_block.erase(neighbours);
}

Leaves TiedTo(const std::shared_ptr<GradNode>& leaf) {
  Leaves tied = {leaf};
  if (!leaf->may_be_tied) return tied;
  const std::lock_guard lock(TheListing().mutex);
  const std::vector<Entry>& neighbours = TheListing().by_block.at(leaf->buffer.block());
  tied.reserve(neighbours.size());  // Dropping a last owner under the lock would deadlock.
  std::vector found = {&*std::ranges::find(neighbours, leaf.get(), &Entry::node)};
  for (size_t next = 0; next < found.size(); ++next) {
    for (const Entry& other : neighbours) {
      if (!other.Meets(*found[next]) || std::ranges::count(found, &other) > 0) continue;
      found.push_back(&other);
      if (std::shared_ptr<GradNode> alive = other.leaf.lock()) tied.push_back(std::move(alive));
    }
  }
  return tied;
}

}  // namespace cleat::internal
