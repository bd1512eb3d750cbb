#include "memory/access.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "base/fork.h"
#include "cleat/thread_context.h"

namespace cleat::internal {
namespace {

std::mutex tracking_mutex;

// A child may go on with the CPU, and the parent's other threads do not live to release the lock.
[[maybe_unused]] const bool kIsHeldAcrossForks = HoldAcrossForks<tracking_mutex>();

using Use = Footprint::Use;

WorkScope*& InnermostScope() { return ThreadContext::Current().scopes.work; }

bool Contains(const std::vector<Use>& uses, const BlockImpl& block) {
  return std::ranges::any_of(uses, [&](const Use& use) { return use.block.get() == &block; });
}

// Sorts the uses, and makes one of those that meet or, unless gaps are kept, that share a block.
void JoinUses(std::vector<Use>& uses, bool keeps_gaps) {
  std::ranges::sort(uses, {}, [](const Use& use) { return std::pair(use.block.get(), use.begin); });
  for (Use& use : std::exchange(uses, {})) {
    if (!uses.empty() && uses.back().block == use.block &&
        (!keeps_gaps || use.begin <= uses.back().end)) {
      uses.back().end = std::max(uses.back().end, use.end);
    } else {
      uses.push_back(std::move(use));
    }
  }
}

// Keeps one ticket for each timeline: the latest.
void Merge(std::vector<Ticket>& tickets, const Ticket& ticket) {
  for (Ticket& known : tickets) {
    if (known.timeline == ticket.timeline) {
      known.serial = std::max(known.serial, ticket.serial);
      return;
    }
  }
  tickets.push_back(ticket);
}

// Work that has ended counts too, since waiting on it is what reports its failure.
void AddConflicts(const Memory& memory, Access access, const Timeline* except,
                  std::vector<Ticket>& conflicts) {
  const auto add = [&](const Ticket& ticket) {
    if (ticket.timeline && ticket.timeline.get() != except) Merge(conflicts, ticket);
  };
  add(memory.last_write);
  if (access == Access::kRead) return;
  for (const Ticket& read : memory.reads_since) add(read);
}

}  // namespace

std::vector<Ticket> Conflicts(const Memory& memory, Access access) {
  std::vector<Ticket> conflicts;
  const std::lock_guard lock(tracking_mutex);
  AddConflicts(memory, access, nullptr, conflicts);
  return conflicts;
}

void Footprint::Add(BlockImpl& block, Access access, int64_t begin, int64_t end) {
  std::vector<Use>& uses = access == Access::kRead ? reads : writes;
  if (uses.empty()) uses.reserve(4);
  uses.push_back({block.shared_from_this(), begin, end});
}

void Footprint::Add(const Footprint& other) {
  reads.insert(reads.end(), other.reads.begin(), other.reads.end());
  writes.insert(writes.end(), other.writes.begin(), other.writes.end());
}

void Footprint::RemoveDuplicates() {
  JoinUses(reads, /*keeps_gaps=*/false);
  JoinUses(writes, /*keeps_gaps=*/true);
  std::erase_if(reads, [&](const Use& read) {
    return std::ranges::binary_search(writes, read.block, {}, &Use::block);
  });
}

bool Footprint::Allows(const BlockImpl& block, Access access) const {
  return Contains(writes, block) || (access == Access::kRead && Contains(reads, block));
}

std::vector<Ticket> Track(const Footprint& footprint, const Ticket& ticket) {
  const bool is_nested = InnermostScope() != nullptr;
  std::vector<Ticket> conflicts;
  const std::lock_guard lock(tracking_mutex);
  for (const auto& [block, begin, end] : footprint.reads) {
    if (is_nested && WorkScope::Listing(*block, Access::kRead) != nullptr) continue;
    Memory& memory = block->memory();
    AddConflicts(memory, Access::kRead, ticket.timeline.get(), conflicts);
    // Or a block that is never written would keep every stream that ever read it alive.
    std::erase_if(memory.reads_since, [&](const Ticket& read) {
      return read.timeline != ticket.timeline && read.Reached();
    });
    Merge(memory.reads_since, ticket);
  }
  const BlockImpl* previous = nullptr;
  for (const auto& [block, begin, end] : footprint.writes) {
    if (is_nested && WorkScope::Listing(*block, Access::kWrite) != nullptr) continue;
    if (!footprint.is_counted) block->NoteWrite(begin, end);
    if (std::exchange(previous, block.get()) == block.get()) continue;
    Memory& memory = block->memory();
    AddConflicts(memory, Access::kWrite, ticket.timeline.get(), conflicts);
    memory.reads_since.clear();
    memory.last_write = ticket;
  }
  return conflicts;
}

void IssueDeferredConflicts(const BlockImpl& block, Access access) {
  // What the work in hand conflicts with was issued before it. Anything later would wait for it.
  Backlog* backlog = block.BacklogAgainst(access);
  if (backlog != nullptr && InnermostScope() == nullptr) backlog->FlushFor(block);
}

void AwaitHostAccess(BlockImpl& block, Access access) {
  WorkScope::CheckAccess(block, access);
  if (const WorkScope* scope = WorkScope::Listing(block, access)) {
    scope->ticket().timeline->Drain();
    return;
  }
  RequireNotRecorded(block, access);
  if (access == Access::kRead) RequireComputed(block);
  IssueDeferredConflicts(block, access);
  for (const Ticket& ticket : Conflicts(block.memory(), access)) {
    ticket.timeline->Wait(ticket.serial);
  }
}

std::optional<uint64_t> SettledVersion(const BlockImpl& block) {
  if (block.BacklogAgainst(Access::kRead) != nullptr) return std::nullopt;
  const Memory& memory = block.memory();
  const std::lock_guard lock(tracking_mutex);
  if (block.is_exposed() || !memory.last_write.Reached()) return std::nullopt;
  return block.versions.latest();
}

bool IsIdle(const Memory& memory) {
  const std::vector<Ticket> tickets = Conflicts(memory, Access::kWrite);
  return std::all_of(tickets.begin(), tickets.end(),
                     [](const Ticket& ticket) { return ticket.Reached(); });
}

void AwaitIdle(Memory& memory) noexcept {
  for (const Ticket& ticket : Conflicts(memory, Access::kWrite)) {
    ticket.timeline->WaitQuietly(ticket.serial);
  }
}

WorkScope::WorkScope(std::string_view name, const Footprint& footprint, const Ticket& ticket,
                     bool checked)
    : name_(name),
      footprint_(footprint),
      ticket_(ticket),
      checked_(checked),
      outer_(InnermostScope()) {
  InnermostScope() = this;
}

WorkScope::~WorkScope() { InnermostScope() = outer_; }

const WorkScope* WorkScope::Innermost() { return InnermostScope(); }

const WorkScope* WorkScope::On(const Timeline& timeline) {
  const WorkScope* scope = InnermostScope();
  while (scope != nullptr && scope->ticket_.timeline.get() != &timeline) scope = scope->outer_;
  return scope;
}

const WorkScope* WorkScope::Listing(const BlockImpl& block, Access access) {
  const WorkScope* scope = InnermostScope();
  while (scope != nullptr && !scope->footprint_.Allows(block, access)) scope = scope->outer_;
  return scope;
}

void WorkScope::AdoptNewBlock(const BlockImpl& block) {
  for (WorkScope* scope = InnermostScope(); scope != nullptr; scope = scope->outer_) {
    if (scope->checked_) scope->made_.push_back(&block);
  }
}

void WorkScope::CheckAccess(const BlockImpl& block, Access access) {
  const WorkScope* scope = InnermostScope();
  if (scope == nullptr || !scope->checked_ || scope->footprint_.Allows(block, access)) return;
  Require(std::find(scope->made_.begin(), scope->made_.end(), &block) != scope->made_.end(),
          "{}: {} {} that is not in its {}", scope->name_,
          access == Access::kRead ? "reads" : "writes", block,
          access == Access::kRead ? "lists" : "write list");
}

void RequireNotRecorded(const BlockImpl& block, Access access) {
  const Footprint* recorded = ThreadContext::Current().scopes.recorded;
  if (recorded == nullptr) return;
  // A read conflicts with recorded writes, and a write with any recorded use.
  const Access conflicting = access == Access::kRead ? Access::kWrite : Access::kRead;
  Require(!recorded->Allows(block, conflicting),
          "Sequence::Record: cannot touch {} yet, because recorded work that uses it has not run",
          block);
}

void RequireComputed(const BlockImpl& block) {
  Require(!block.awaits_run.load(std::memory_order_relaxed),
          "Cannot read {} yet: it is a result of Sequence::Record, and that sequence has not run",
          block);
}

}  // namespace cleat::internal
