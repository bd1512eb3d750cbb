#include "dist/exchange.h"

#include "cleat/functions.h"
#include "device/recorder.h"
#include "dist/network.h"
#include "ops/call.h"

namespace cleat::internal::dist {
namespace {

bool AreSame(const Tensor& a, const Tensor& b) { return AreIdentical(a.view(), b.view()); }

// `x` if MPI can work on it, and otherwise room for a copy.
Tensor WithinReach(const Tensor& x, DType dtype) {
  if (x.block()->place() != Place::kDevice && x.dtype() == dtype) return x;
  return {x.device(), x.shape(), dtype, Place::kPinned};
}

void CopySpans(const Tensor& to, const Tensor& from, const std::vector<Span>& spans) {
  if (AreSame(to, from)) return;
  for (size_t i = 0; i < spans.size();) {
    const int64_t begin = spans[i].begin;
    int64_t end = begin;
    while (i < spans.size() && spans[i].begin == end) end += spans[i++].count;
    if (end > begin) cleat::Copy(Slice(to, 0, begin, end), Slice(from, 0, begin, end));
  }
}

// What the trips of one collective share.
struct Journey {
  std::string intent;
  size_t rounds;
  size_t rounds_made = 0;
  bool is_sound = false;  // Once the ranks have agreed, and until a trip fails.
};

// Rounds that go to the network's thread together.
struct Trip {
  Trip(std::shared_ptr<Journey> whole, bool first, const Tensor& source, const Tensor& destination,
       std::vector<Round> its_rounds)
      : journey(std::move(whole)),
        is_first(first),
        from(ops::ToIr(source.view())),
        to(ops::ToIr(destination.view())),
        rounds(std::move(its_rounds)) {
    blocks.Add(*from.block, Access::kRead);
    const auto [begin, end] = to.ByteRange();
    blocks.Add(*to.block, Access::kWrite, begin, end);
  }

  void Make(Transport& transport, const std::function<void()>& await_downloads) const {
    if (!std::exchange(journey->is_sound, false) && !is_first) return;
    if (is_first) {
      Network::Get().Begin(journey->intent, await_downloads);
      journey->rounds_made = 0;
    } else {
      await_downloads();
    }
    for (const Round& round : rounds) round.call(transport, from.host(), to.host());
    journey->is_sound = true;
    journey->rounds_made += rounds.size();
    if (journey->rounds_made == journey->rounds) Network::Get().End();
  }

  std::shared_ptr<Journey> journey;
  bool is_first;
  View from;
  View to;
  std::vector<Round> rounds;
  Footprint blocks;  // Kept alive, even if a failure means that nobody waits for the trip.
};

// One step that starts the trip, and one that waits for its end.
std::pair<Step, Step> StepsFor(std::string_view name, Trip given) {
  const auto trip = std::make_shared<const Trip>(std::move(given));
  const auto end = std::make_shared<std::future<void>>();
  Step start{{std::string(name), trip->blocks},
             std::nullopt,
             {TouchOf(trip->from, Access::kRead), TouchOf(trip->to, Access::kWrite)}};
  Step finish = start;
  BlockImpl& turn = Network::Get().turn();
  start.work.footprint.Add(turn, Access::kWrite);
  start.touches.push_back({&turn, 0, 1, Access::kWrite});
  start.work.launches = {{"MPI, start", [trip, end](Lane& lane) {
                            *end =
                                Network::Get().Start([trip, await_downloads = lane.MarkLaunches()](
                                                         Transport& transport) {
                                  trip->Make(transport, await_downloads);
                                });
                          }}};
  finish.work.launches = {{"MPI, wait", [end](Lane& /*lane*/) {
                             if (end->valid()) Network::Get().Await(std::move(*end));
                           }}};
  return {std::move(start), std::move(finish)};
}

}  // namespace

void Submit(const Exchange& exchange) {
  const auto& [name, terms, source, destination, dtype, rounds] = exchange;
  Engine& engine = Engine::Of(*source.device());
  const Tensor from = WithinReach(source, dtype);
  const Tensor to = AreSame(source, destination) ? from : WithinReach(destination, dtype);
  const auto journey =
      std::make_shared<Journey>(Journey{fmt::format("{} of {}", name, terms), rounds.size()});
  Recorder* const recording = engine.IsRecording() ? Recorder::Current() : nullptr;
  const size_t first_step = recording != nullptr ? recording->steps.size() : 0;

  if (rounds.empty() || (AreSame(from, source) && AreSame(to, destination))) {
    auto [start, finish] = StepsFor(name, {journey, /*first=*/true, from, to, rounds});
    // As one piece of work, so that no other thread sees a part of the result.
    if (recording == nullptr) start.work.launches.push_back(finish.work.launches[0]);
    engine.Submit(std::move(start));
    if (recording == nullptr) return;
    recording->MoveEarly(first_step);
    engine.Submit(std::move(finish));
    return;
  }

  std::vector<Step> finishes;
  for (const Round& round : rounds) {
    CopySpans(from, source, round.sent);
    auto [start, finish] = StepsFor(name, {journey, finishes.empty(), from, to, {round}});
    engine.Submit(std::move(start));
    finishes.push_back(std::move(finish));
  }
  if (recording != nullptr) recording->MoveEarly(first_step);
  for (size_t i = 0; i < rounds.size(); ++i) {
    engine.Submit(std::move(finishes[i]));
    CopySpans(destination, to, rounds[i].received);
  }
}

}  // namespace cleat::internal::dist
