// Draws a History as an SVG.
#include <algorithm>

#include "base/os.h"
#include "job/reports/history.h"
#include "job/reports/progress.h"

namespace cleat::internal::job {
namespace {

constexpr double kPanelWidth = 440;
constexpr double kPanelHeight = 300;
constexpr double kMargin = 50;

struct Curve {
  std::string_view name;
  std::string_view colour;
  std::vector<std::pair<double, double>> points = {};
};

// A range with round numbers at its ends, and a tick at every `step`.
struct Axis {
  Axis(double least, double most) {
    const double range = std::max({most - least, std::abs(most) / 100, 1e-30});
    const double power = std::pow(10, std::floor(std::log10(range / 4)));
    const double leading = range / 4 / power;
    step = power * (leading > 5 ? 10 : leading > 2 ? 5 : leading > 1 ? 2 : 1);
    low = std::floor(least / step) * step;
    ticks = std::max(1, static_cast<int>(std::ceil((most - low) / step - 1e-9)));
  }

  double Share(double value) const { return (value - low) / (ticks * step); }

  double low;
  double step;
  int ticks;
};

std::string Label(double x, double y, std::string_view text, std::string_view attributes) {
  return fmt::format("<text x='{:.1f}' y='{:.1f}' {}>{}</text>\n", x, y, attributes, text);
}

std::string Panel(double left, std::string_view title, const std::vector<Curve>& curves,
                  double epochs, bool from_zero) {
  std::vector<double> values(from_zero ? 1 : 0, 0.0);
  for (const Curve& curve : curves) {
    for (const auto& [epoch, value] : curve.points) {
      if (std::isfinite(value)) values.push_back(value);
    }
  }
  if (values.empty()) values = {0, 100};
  const Axis across(0, epochs);
  const Axis up(std::ranges::min(values), std::ranges::max(values));
  const auto x_of = [&](double epoch) {
    return left + kMargin + across.Share(epoch) * (kPanelWidth - 1.5 * kMargin);
  };
  const auto y_of = [&](double value) {
    return kPanelHeight - kMargin - up.Share(value) * (kPanelHeight - 2 * kMargin);
  };

  std::string svg = Label(x_of(0), 28, title, "font-size='15' font-weight='bold'");
  for (int i = 0; i <= up.ticks; ++i) {
    const double value = up.low + i * up.step;
    svg += fmt::format("<path d='M{:.1f} {:.1f}H{:.1f}' stroke='#ddd'/>\n", x_of(0), y_of(value),
                       x_of(across.ticks * across.step));
    svg += Label(x_of(0) - 6, y_of(value) + 4, fmt::format("{:.5g}", value), "text-anchor='end'");
  }
  for (int i = 0; i <= across.ticks; ++i) {
    svg += Label(x_of(i * across.step), kPanelHeight - 33, fmt::format("{:.6g}", i * across.step),
                 "text-anchor='middle'");
  }
  svg += Label(left + kPanelWidth / 2, kPanelHeight - 13, "epoch", "text-anchor='middle'");
  double key = left + kPanelWidth - 140;
  for (const Curve& curve : curves) {
    if (curve.points.empty()) continue;
    // A line for each run of finite values, and along the top a word for each run of others.
    const auto is_finite = [](const auto& point) { return std::isfinite(point.second); };
    for (auto point = curve.points.begin(); point != curve.points.end();) {
      if (!is_finite(*point)) {
        svg += Label(x_of(point->first), kMargin - 4, NameOfNonFinite(point->second),
                     fmt::format("fill='{}' text-anchor='middle'", curve.colour));
        point = std::find_if(point, curve.points.end(), is_finite);
        continue;
      }
      std::string line;
      for (; point != curve.points.end() && is_finite(*point); ++point)
        line += fmt::format("{:.1f},{:.1f} ", x_of(point->first), y_of(point->second));
      // The dot shows a line of one point too.
      const auto [epoch, value] = point[-1];
      svg += fmt::format(
          "<polyline points='{}' fill='none' stroke='{}' stroke-width='1.5'/>\n"
          "<circle cx='{:.1f}' cy='{:.1f}' r='3' fill='{}'/>\n",
          line, curve.colour, x_of(epoch), y_of(value), curve.colour);
    }
    svg +=
        Label(std::exchange(key, key + 65), 28, curve.name, fmt::format("fill='{}'", curve.colour));
  }
  return svg;
}

}  // namespace

void DrawCurves(const std::filesystem::path& path, const History& history) {
  Curve training{"training", "#1f6fb5"};
  Curve test{history.held_out(), "#c8501e"};
  Curve accuracy = test;
  double epochs = history.intervals().empty() ? 1 : history.intervals().back().epochs;
  for (const History::Interval& interval : history.intervals())
    training.points.emplace_back(interval.epochs, interval.loss);
  for (const Epoch& epoch : history.epochs()) {
    const auto number = static_cast<double>(epoch.number);
    epochs = std::max(epochs, number);
    if (epoch.test_loss) test.points.emplace_back(number, *epoch.test_loss);
    if (epoch.test_accuracy) accuracy.points.emplace_back(number, 100 * *epoch.test_accuracy);
  }
  std::string panels = Panel(0, "Loss", {training, test}, epochs, /*from_zero=*/true);
  if (!accuracy.points.empty())
    panels += Panel(kPanelWidth, "Accuracy, %", {accuracy}, epochs, /*from_zero=*/false);
  os::FileDraft file(path);
  file.Write(fmt::format(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{}' height='{}' font-family='sans-serif' "
      "font-size='12'>\n<rect width='100%' height='100%' fill='white'/>\n{}</svg>\n",
      kPanelWidth * (accuracy.points.empty() ? 1 : 2), kPanelHeight, panels));
  file.Commit();
}

}  // namespace cleat::internal::job
