// Ops on their way into windows, and the rule for where a window ends.
//
// The rule looks only at the ops, so that a loop is cut in the same places each time round. Of the
// places that give a window a good length, it takes the one whose last few ops have the greatest
// hash. Runs that begin out of step therefore soon cut alike, and so do the layers of a model.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "device/deferral/window.h"

namespace cleat::internal {

class Draft {
 public:
  // Is told of each use of a block, and says whether that is the first of its life.
  using NoteUse = std::function<bool(const View&, Access)>;

  size_t size() const { return entries_.size(); }

  void Add(Op&& op, const NoteUse& note_use);

  // How many ops should go into a window now; mostly 0.
  size_t DueLength() const;

  // Moves the first `count` ops into a window. If find(key) gives it a schedule, it needs no ops.
  // A block that is new, and that nobody else holds, is a temporary. But unless `drops_unread`, a
  // result that nothing reads is still stored, since the program may be timing it.
  std::unique_ptr<OpWindow> Take(
      size_t count, bool drops_unread,
      const std::function<std::shared_ptr<Schedule>(const OpWindow::Key&)>& find);

 private:
  struct Use {
    BlockHandle block;
    Access access;
    bool is_first;
  };

  struct Entry {
    std::string name;  // The op's own may have gone.
    uint32_t words;    // How many it has of each.
    uint32_t uses;
    uint32_t numbers;
    uint32_t weight;  // In small ops.
    uint64_t merit;   // Of a cut just before it.
  };

  void AssignSlots(size_t uses, bool drops_unread, OpWindow& window);

  std::vector<Op> ops_;
  std::vector<Entry> entries_;
  std::vector<uint64_t> words_;
  std::vector<Use> uses_;
  std::vector<Scalar> numbers_;
  uint64_t weight_ = 0;
  uint64_t recent_names_ = 0;  // A hash, out of which older ones are shifted.
};

}  // namespace cleat::internal
