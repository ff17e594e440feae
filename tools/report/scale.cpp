#include "tools/report/scale.h"

#include <algorithm>
#include <cmath>

namespace netlap {
namespace {

std::vector<double> coordinates(const Plot& plot, double Mark::* coordinate) {
  std::vector<double> values;
  for (const Series& series : plot.series) {
    for (const Mark& mark : series.marks) values.push_back(mark.*coordinate);
  }
  return values;
}

}  // namespace

Scale::Scale(const std::vector<double>& values, bool logarithmic, bool rounded)
    : logarithmic_(logarithmic) {
  std::vector<double> shown;
  for (const double value : values) {
    if (shows(value)) shown.push_back(logarithmic ? std::log10(value) : value);
  }
  if (shown.empty()) return;
  low_ = std::ranges::min(shown);
  if (rounded && !logarithmic) low_ = std::min(low_, 0.0);
  high_ = std::ranges::max(shown);
  if (high_ <= low_) high_ = low_ + std::max(1.0, std::abs(low_));
  if (!rounded) return;
  const double step = logarithmic ? 1 : linear_step();
  low_ = std::floor(low_ / step) * step;
  high_ = std::ceil(high_ / step) * step;
}

Scale Scale::horizontal(const Plot& plot) {
  const std::vector<double> values = coordinates(plot, &Mark::x);
  Scale scale(values, plot.x.logarithmic, false);
  if (std::ranges::all_of(values, [](double x) { return x == std::floor(x); })) scale.finest_ = 1;
  return scale;
}

Scale Scale::vertical(const Plot& plot) {
  return {coordinates(plot, &Mark::y), plot.y.logarithmic, true};
}

bool Scale::shows(double value) const {
  return std::isfinite(value) && (!logarithmic_ || value > 0);
}

double Scale::position(double value) const {
  return ((logarithmic_ ? std::log10(value) : value) - low_) / (high_ - low_);
}

double Scale::linear_step() const {
  const double least = std::max(finest_, (high_ - low_) / 6);
  const double decade = std::pow(10, std::floor(std::log10(least)));
  for (const double factor : {1, 2, 5}) {
    if (factor * decade >= least * (1 - 1e-9)) return factor * decade;
  }
  return 10 * decade;
}

std::vector<double> Scale::ticks() const {
  std::vector<double> found;
  const auto add = [&](double value) {
    if (position(value) > -1e-9 && position(value) < 1 + 1e-9) found.push_back(value);
  };
  if (!logarithmic_) {
    const double step = linear_step();
    for (int i = 0; i < 8; ++i) add((std::floor(low_ / step) + i) * step);
    return found;
  }
  const double stride = std::ceil((high_ - low_) / 8);
  for (int i = 0; i < 10; ++i) {
    const double decade = std::pow(10, std::floor(low_) + i * stride);
    add(decade);
    if (high_ - low_ > 2.5) continue;
    add(2 * decade);
    add(5 * decade);
  }
  return found;
}

}  // namespace netlap
