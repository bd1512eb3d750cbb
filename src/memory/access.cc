#include "memory/access.h"

#include <algorithm>
#include <mutex>

namespace cleat::internal {
namespace {

std::mutex tracking_mutex;
thread_local WorkScope* innermost_scope = nullptr;
thread_local const Footprint* recorded_footprint = nullptr;

bool Contains(const std::vector<BlockHandle>& blocks, const BlockImpl& block) {
  return std::any_of(blocks.begin(), blocks.end(),
                     [&](const BlockHandle& handle) { return handle.get() == &block; });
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

void Footprint::Add(BlockImpl& block, Access access) {
  std::vector<BlockHandle>& blocks = access == Access::kRead ? reads : writes;
  if (blocks.empty()) blocks.reserve(4);
  blocks.push_back(block.shared_from_this());
}

void Footprint::Add(const Footprint& other) {
  reads.insert(reads.end(), other.reads.begin(), other.reads.end());
  writes.insert(writes.end(), other.writes.begin(), other.writes.end());
}

void Footprint::RemoveDuplicates() {
  for (std::vector<BlockHandle>* blocks : {&reads, &writes}) {
    std::sort(blocks->begin(), blocks->end());
    blocks->erase(std::unique(blocks->begin(), blocks->end()), blocks->end());
  }
  std::erase_if(reads, [&](const BlockHandle& block) {
    return std::binary_search(writes.begin(), writes.end(), block);
  });
}

bool Footprint::Allows(const BlockImpl& block, Access access) const {
  return Contains(writes, block) || (access == Access::kRead && Contains(reads, block));
}

std::vector<Ticket> Track(const Footprint& footprint, const Ticket& ticket) {
  const bool is_nested = innermost_scope != nullptr;
  std::vector<Ticket> conflicts;
  const std::lock_guard lock(tracking_mutex);
  for (const BlockHandle& block : footprint.reads) {
    if (is_nested && WorkScope::Listing(*block, Access::kRead) != nullptr) continue;
    Memory& memory = block->memory();
    AddConflicts(memory, Access::kRead, ticket.timeline.get(), conflicts);
    // Or a block that is never written would keep every stream that ever read it alive.
    std::erase_if(memory.reads_since, [&](const Ticket& read) {
      return read.timeline != ticket.timeline && read.Reached();
    });
    Merge(memory.reads_since, ticket);
  }
  for (const BlockHandle& block : footprint.writes) {
    if (is_nested && WorkScope::Listing(*block, Access::kWrite) != nullptr) continue;
    Memory& memory = block->memory();
    AddConflicts(memory, Access::kWrite, ticket.timeline.get(), conflicts);
    memory.reads_since.clear();
    memory.last_write = ticket;
    block->NoteWrite();
  }
  return conflicts;
}

void AwaitHostAccess(BlockImpl& block, Access access) {
  WorkScope::CheckAccess(block, access);
  if (const WorkScope* scope = WorkScope::Listing(block, access)) {
    scope->ticket().timeline->Drain();
    return;
  }
  RequireNotRecorded(block, access);
  if (access == Access::kRead) RequireComputed(block);
  for (const Ticket& ticket : Conflicts(block.memory(), access)) {
    ticket.timeline->Wait(ticket.serial);
  }
}

std::optional<uint64_t> SettledVersion(const BlockImpl& block) {
  const Memory& memory = block.memory();
  const std::lock_guard lock(tracking_mutex);
  if (block.is_exposed() || !memory.last_write.Reached()) return std::nullopt;
  return block.version();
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
      outer_(innermost_scope) {
  innermost_scope = this;
}

WorkScope::~WorkScope() { innermost_scope = outer_; }

const WorkScope* WorkScope::Innermost() { return innermost_scope; }

const WorkScope* WorkScope::On(const Timeline& timeline) {
  const WorkScope* scope = innermost_scope;
  while (scope != nullptr && scope->ticket_.timeline.get() != &timeline) scope = scope->outer_;
  return scope;
}

const WorkScope* WorkScope::Listing(const BlockImpl& block, Access access) {
  const WorkScope* scope = innermost_scope;
  while (scope != nullptr && !scope->footprint_.Allows(block, access)) scope = scope->outer_;
  return scope;
}

void WorkScope::AdoptNewBlock(const BlockImpl& block) {
  for (WorkScope* scope = innermost_scope; scope != nullptr; scope = scope->outer_) {
    if (scope->checked_) scope->made_.push_back(&block);
  }
}

void WorkScope::CheckAccess(const BlockImpl& block, Access access) {
  const WorkScope* scope = innermost_scope;
  if (scope == nullptr || !scope->checked_ || scope->footprint_.Allows(block, access)) return;
  Require(std::find(scope->made_.begin(), scope->made_.end(), &block) != scope->made_.end(),
          "{}: {} {} that is not in its {}", scope->name_,
          access == Access::kRead ? "reads" : "writes", block,
          access == Access::kRead ? "lists" : "write list");
}

void SetRecordedFootprint(const Footprint* footprint) { recorded_footprint = footprint; }

void RequireNotRecorded(const BlockImpl& block, Access access) {
  if (recorded_footprint == nullptr) return;
  // A read conflicts with recorded writes, and a write with any recorded use.
  const Access conflicting = access == Access::kRead ? Access::kWrite : Access::kRead;
  Require(!recorded_footprint->Allows(block, conflicting),
          "Sequence::Record: cannot touch {} yet, because recorded work that uses it has not run",
          block);
}

void RequireComputed(const BlockImpl& block) {
  Require(!block.awaits_run.load(std::memory_order_relaxed),
          "Cannot read {} yet: it is a result of Sequence::Record, and that sequence has not run",
          block);
}

}  // namespace cleat::internal
