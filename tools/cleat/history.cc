#include "history.h"

#include <algorithm>
#include <filesystem>

#include "base/require.h"
#include "cleat/cleat.h"

namespace cleat::command {
namespace {

// As f64: a row for each point, and the two means that are under way.
constexpr const char* kPoints = "metrics";
constexpr const char* kMeans = "loss_sums";
constexpr int64_t kColumns = 6;
// There, NaN stands for what was not measured. This lists the elements where it was the result.
constexpr const char* kMeasuredNans = "measured_nans";

}  // namespace

void History::Load(const Safetensors& extras) {
  if (!extras.tensors.contains(kPoints) || !extras.tensors.contains(kMeans)) return;
  const std::vector rows = extras.tensors.at(kPoints).ToVector<double>();
  std::vector<int64_t> nans;
  if (extras.tensors.contains(kMeasuredNans))
    nans = extras.tensors.at(kMeasuredNans).ToVector<int64_t>();
  const auto score = [&](int64_t i) {
    const bool was_measured = !std::isnan(rows[i]) || std::ranges::binary_search(nans, i);
    return was_measured ? std::optional(rows[i]) : std::nullopt;
  };
  for (int64_t i = 0; i + kColumns <= std::ssize(rows); i += kColumns) {
    points_.push_back(
        {rows[i], rows[i + 1], rows[i + 2], rows[i + 3], {score(i + 4), score(i + 5)}});
  }
  const std::vector means = extras.tensors.at(kMeans).ToVector<double>();
  stretch_ = {means.at(0), means.at(1)};
  epoch_ = {means.at(2), means.at(3)};
}

void History::Store(Safetensors& extras) const {
  const std::shared_ptr<Device> cpu = OpenDevice("cpu");
  std::vector<double> rows;
  std::vector<int64_t> nans;
  for (const auto& [step, epoch, loss, rate, test] : points_) {
    rows.insert(rows.end(), {step, epoch, loss, rate});
    for (const std::optional<double>& score : {test.loss, test.accuracy}) {
      if (std::isnan(score.value_or(0))) nans.push_back(std::ssize(rows));
      rows.push_back(score.value_or(NAN));
    }
  }
  if (!nans.empty())
    extras.tensors[kMeasuredNans] = Tensor::FromVector(cpu, nans, {std::ssize(nans)});
  extras.tensors[kPoints] = Tensor::FromVector(cpu, rows, {std::ssize(points_), kColumns});
  extras.tensors[kMeans] = Tensor::FromVector<double>(
      cpu, {stretch_.sum, stretch_.samples, epoch_.sum, epoch_.samples}, {2, 2});
}

void History::WriteTo(const std::string& path) {
  path_ = path;
  std::error_code ignored;
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(), ignored);
  file_.open(path);
  internal::Require(file_.is_open(), "cannot write {}: {}", path,
                    std::generic_category().message(errno));
  for (const Point& point : points_) Write(point);
}

void History::Write(const Point& point) {
  if (path_.empty()) return;
  file_ << ToJson(ToRow(point)) << '\n' << std::flush;
  internal::Require<Error>(file_.good(), "cannot write {}: {}", path_,
                           std::generic_category().message(errno));
}

void History::AddLoss(double mean, int64_t samples) {
  for (Mean* total : {&stretch_, &epoch_}) {
    total->sum += mean * static_cast<double>(samples);
    total->samples += static_cast<double>(samples);
  }
}

void History::EndStretch(int64_t step, double epoch, double learning_rate) {
  Write(points_.emplace_back(
      Point{static_cast<double>(step), epoch, stretch_.Take(), learning_rate}));
}

const History::Point& History::EndEpoch(int64_t step, int64_t epoch, Scores test) {
  Write(points_.emplace_back(
      Point{static_cast<double>(step), static_cast<double>(epoch), epoch_.Take(), NAN, test}));
  return points_.back();
}

void History::AddScores(const Scores& test, JsonObject& row) const {
  if (test.loss) row.emplace_back(held_out_ + "_loss", *test.loss);
  if (test.accuracy) row.emplace_back("test_accuracy", *test.accuracy);
}

JsonObject History::ToRow(const Point& point) const {
  JsonObject row;
  if (IsEpoch(point)) row.emplace_back("epoch", static_cast<int64_t>(point.epoch));
  row.emplace_back("step", static_cast<int64_t>(point.step));
  row.emplace_back("loss", point.loss);
  if (!IsEpoch(point)) row.emplace_back("learning_rate", point.learning_rate);
  AddScores(point.test, row);
  return row;
}

}  // namespace cleat::command
