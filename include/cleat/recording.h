// For code that keeps state on the host beside the work that it submits, as an autograd does. A
// Sequence runs without calling that code again, so the state needs a say in each run.
// Sequence::Assume is the short form, for state that only has to stay as it was.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <typeindex>
#include <utility>
#include <vector>

#include "cleat/device.h"

namespace cleat {

// Something on the host that recorded work rests on, or that it changes and each run must change
// too. It lives as long as the sequence.
class HostEffect {
 public:
  virtual ~HostEffect() = default;

  virtual void Keep() {}  // The recording has ended, and is part of the sequence.

  // What has happened since that a run would ignore; empty for nothing. If not, the run throws.
  virtual std::string WhyStale() const { return {}; }

  virtual void BeforeRun() {}  // May submit work, or refuse the run by throwing.
  virtual void AfterRun() {}   // The run has been submitted.

  virtual void Undo() noexcept {}  // The recording is discarded, or a later effect refused a run.
};

// What a thread is recording now. Do not keep it past the end of Sequence::Record.
class Recording {
 public:
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  // Null unless the calling thread is recording; for the second, on that device.
  static Recording* Current();
  static Recording* On(const Device& device);

  // The recording's Effect for `subject`, which is made from the arguments if there is none yet.
  template <typename Effect, typename... Arguments>
  Effect& EffectOn(const void* subject, Arguments&&... arguments) {
    HostEffect*& effect = by_subject_[{typeid(Effect), subject}];
    if (effect == nullptr) {
      effects_.push_back(std::make_unique<Effect>(std::forward<Arguments>(arguments)...));
      effect = effects_.back().get();
    }
    return static_cast<Effect&>(*effect);
  }

  // Whether the work recorded so far may read or write these bytes, and may write them.
  bool Uses(const ByteRange& bytes) const;
  bool Writes(const ByteRange& bytes) const;

  // Takes an older block as made by this recording: once recorded work writes it, reading it throws
  // until the sequence has run.
  void Adopt(Block* block) const;

 protected:
  Recording() = default;
  ~Recording() = default;

  std::vector<std::unique_ptr<HostEffect>> effects_;

 private:
  std::map<std::pair<std::type_index, const void*>, HostEffect*> by_subject_;
};

}  // namespace cleat
