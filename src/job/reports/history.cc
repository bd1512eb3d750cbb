#include "job/reports/history.h"

#include <algorithm>
#include <cmath>

#include "cleat/platform.h"
#include "job/reports/json.h"

namespace cleat::internal::job {
namespace {

// As f64: a row for each entry, and the two means that are under way. A row has the step, the
// epoch, the loss, the learning rate, the test's loss and its accuracy. An epoch has no rate.
constexpr const char* kEntries = "metrics";
constexpr const char* kMeans = "loss_sums";
constexpr int64_t kColumns = 6;
// There, NaN stands for what was not measured. This lists the elements where it was the result.
constexpr const char* kMeasuredNans = "measured_nans";

}  // namespace

void History::Load(const Safetensors& extras) {
  if (!extras.tensors.contains(kEntries) || !extras.tensors.contains(kMeans)) return;
  const std::vector rows = extras.tensors.at(kEntries).ToVector<double>();
  std::vector<int64_t> nans;
  if (extras.tensors.contains(kMeasuredNans))
    nans = extras.tensors.at(kMeasuredNans).ToVector<int64_t>();
  const auto score = [&](int64_t i) {
    const bool was_measured = !std::isnan(rows[i]) || std::ranges::binary_search(nans, i);
    return was_measured ? std::optional(rows[i]) : std::nullopt;
  };
  for (int64_t i = 0; i + kColumns <= std::ssize(rows); i += kColumns) {
    const auto step = static_cast<int64_t>(rows[i]);
    if (std::isnan(rows[i + 3])) {
      epochs_.push_back(
          {static_cast<int64_t>(rows[i + 1]), step, rows[i + 2], score(i + 4), score(i + 5)});
    } else {
      intervals_.push_back({{step, rows[i + 2], rows[i + 3]}, rows[i + 1]});
    }
  }
  const std::vector means = extras.tensors.at(kMeans).ToVector<double>();
  interval_loss_ = {means.at(0), means.at(1)};
  epoch_loss_ = {means.at(2), means.at(3)};
}

void History::Store(Safetensors& extras) const {
  const std::shared_ptr<Device> cpu = OpenDevice("cpu");
  std::vector<double> rows;
  std::vector<int64_t> nans;
  InOrder(
      [&](const Interval& interval) {
        rows.insert(rows.end(), {static_cast<double>(interval.step), interval.epochs, interval.loss,
                                 interval.learning_rate, NAN, NAN});
      },
      [&](const Epoch& epoch) {
        rows.insert(rows.end(), {static_cast<double>(epoch.step), static_cast<double>(epoch.number),
                                 epoch.loss, NAN});
        for (const std::optional<double>& score : {epoch.test_loss, epoch.test_accuracy}) {
          if (std::isnan(score.value_or(0))) nans.push_back(std::ssize(rows));
          rows.push_back(score.value_or(NAN));
        }
      });
  if (!nans.empty())
    extras.tensors[kMeasuredNans] = Tensor::FromVector(cpu, nans, {std::ssize(nans)});
  extras.tensors[kEntries] = Tensor::FromVector(cpu, rows, {std::ssize(rows) / kColumns, kColumns});
  extras.tensors[kMeans] = Tensor::FromVector<double>(
      cpu, {interval_loss_.sum, interval_loss_.samples, epoch_loss_.sum, epoch_loss_.samples},
      {2, 2});
}

void History::InOrder(const std::function<void(const Interval&)>& visit_interval,
                      const std::function<void(const Epoch&)>& visit_epoch) const {
  auto epoch = epochs_.begin();
  for (const Interval& interval : intervals_) {
    for (; epoch != epochs_.end() && epoch->step < interval.step; ++epoch) visit_epoch(*epoch);
    visit_interval(interval);
  }
  std::for_each(epoch, epochs_.end(), visit_epoch);
}

void History::WriteTo(const PinnedPath& path) {
  path_ = path.name();
  std::error_code ignored;
  std::filesystem::create_directories(path.absolute().parent_path(), ignored);
  file_.open(path.absolute());
  Require(file_.is_open(), "cannot write {}: {}", path_, std::generic_category().message(errno));
  InOrder([&](const Interval& interval) { Write(interval); },
          [&](const Epoch& epoch) { Write(epoch); });
  RequireWritten();
}

void History::RequireWritten() const {
  Require<Error>(file_.good(), "cannot write {}: {}", path_,
                 std::generic_category().message(write_error_));
}

void History::Write(const Interval& interval) {
  WriteLine(ToJson({{"step", interval.step},
                    {"loss", interval.loss},
                    {"learning_rate", interval.learning_rate}}));
}

void History::Write(const Epoch& epoch) {
  JsonObject row = {{"epoch", epoch.number}, {"step", epoch.step}, {"loss", epoch.loss}};
  if (epoch.test_loss) row.emplace_back(held_out_ + "_loss", *epoch.test_loss);
  if (epoch.test_accuracy) row.emplace_back("test_accuracy", *epoch.test_accuracy);
  WriteLine(ToJson(row));
}

void History::WriteLine(const std::string& line) {
  if (path_.empty() || !file_.good()) return;
  file_ << line << '\n' << std::flush;
  write_error_ = errno;
}

void History::AddLoss(double mean, int64_t samples) {
  for (Mean* total : {&interval_loss_, &epoch_loss_}) {
    total->sum += mean * static_cast<double>(samples);
    total->samples += static_cast<double>(samples);
  }
}

void History::EndInterval(int64_t step, double epochs, double learning_rate) {
  Write(intervals_.emplace_back(Interval{{step, interval_loss_.Take(), learning_rate}, epochs}));
}

const Epoch& History::EndEpoch(Epoch epoch) {
  epoch.loss = epoch_loss_.Take();
  Write(epochs_.emplace_back(epoch));
  return epochs_.back();
}

}  // namespace cleat::internal::job
