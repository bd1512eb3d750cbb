// Who reads and writes which block, and what each access has to wait for.
//
// Each allocation remembers its last writer and the readers since. A read follows the last write; a
// write follows those reads too. One process-wide lock makes Track atomic across all the blocks of
// a piece of work, whichever devices own them. That puts all work in one order in which every
// dependency points backwards, so waiting on dependencies cannot deadlock.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "memory/block_impl.h"

namespace cleat::internal {

// The blocks that a piece of work touches. A block in both lists is written. Work is ordered by
// whole blocks; the ranges are for their versions.
struct Footprint {
  struct Use {
    BlockHandle block;
    int64_t begin = 0;  // In bytes.
    int64_t end = 0;
  };

  std::vector<Use> reads;
  std::vector<Use> writes;
  bool is_counted = false;  // Whether the versions have its writes already, as for a deferred op.

  void Add(BlockImpl& block, Access access, int64_t begin = 0, int64_t end = INT64_MAX);
  void Add(const Footprint& other);
  void RemoveDuplicates();
  bool Allows(const BlockImpl& block, Access access) const;

  template <typename Fn>
  void ForEach(const Fn& fn) const {
    for (const Use& use : reads) fn(*use.block, Access::kRead);
    for (const Use& use : writes) fn(*use.block, Access::kWrite);
  }
};

// Enters the work that ends at `ticket` in the history of its blocks. Returns what it must follow
// on other timelines: at most one ticket for each.
std::vector<Ticket> Track(const Footprint& footprint, const Ticket& ticket);

// What an access to `memory` would have to follow, were it made now.
std::vector<Ticket> Conflicts(const Memory& memory, Access access);

// Puts the deferred ops that conflict with an access into the block's history.
void IssueDeferredConflicts(const BlockImpl& block, Access access);

// Waits until the calling thread may touch the block's bytes.
void AwaitHostAccess(BlockImpl& block, Access access);

// The block's version, if it says what the block holds now: no write is under way or waiting, and
// none can happen unnoticed.
std::optional<uint64_t> SettledVersion(const BlockImpl& block);

// Whether all work on `memory` is known to have ended.
bool IsIdle(const Memory& memory);

// Waits for all work on `memory`, leaving failures for others to report.
void AwaitIdle(Memory& memory) noexcept;

// Marks the calling thread as being inside a piece of work. The blocks that it lists are its own
// meanwhile: their history may already hold later work, which waits for this piece, so nested calls
// must neither wait on that history nor add to it.
class WorkScope {
 public:
  // A `checked` scope refuses blocks that it neither lists nor made.
  WorkScope(std::string_view name, const Footprint& footprint, const Ticket& ticket, bool checked);
  WorkScope(const WorkScope&) = delete;
  WorkScope& operator=(const WorkScope&) = delete;
  ~WorkScope();

  static const WorkScope* Innermost();
  static const WorkScope* On(const Timeline& timeline);
  static const WorkScope* Listing(const BlockImpl& block, Access access);

  static void AdoptNewBlock(const BlockImpl& block);
  static void CheckAccess(const BlockImpl& block, Access access);

  const Ticket& ticket() const { return ticket_; }

 private:
  std::string_view name_;
  const Footprint& footprint_;
  const Ticket& ticket_;
  bool checked_;
  std::vector<const BlockImpl*> made_;
  WorkScope* outer_;
};

// Throws if the access conflicts with what the calling thread has recorded but not run.
void RequireNotRecorded(const BlockImpl& block, Access access);

// Throws if all that has written the block is a sequence that has yet to run.
void RequireComputed(const BlockImpl& block);

}  // namespace cleat::internal
