#include <algorithm>
#include <cmath>

#include "runtime/base/text.h"
#include "tools/report/plot.h"
#include "tools/report/scale.h"
#include "tools/report/svg.h"
#include "tools/report/terminal_text.h"

namespace netlap {
namespace {

constexpr double kLeft = 76;
constexpr double kRightMargin = 30;
constexpr double kTop = 52;
constexpr double kBottomMargin = 50;

class Canvas {
 public:
  Canvas(const Plot& plot, double width, double height)
      : plot_(plot),
        right_(width - kRightMargin),
        bottom_(height - kBottomMargin),
        across_(Scale::horizontal(plot)),
        up_(Scale::vertical(plot)) {}

  Markup axes() const {
    Markup out = svg::text(8, kTop - 14, plot_.y.label) +
                 svg::text((kLeft + right_) / 2, bottom_ + 38, plot_.x.label, "middle");
    for (const double tick : across_.ticks()) {
      out += svg::rule(x(tick), kTop, x(tick), bottom_) +
             svg::text(x(tick), bottom_ + 18, plot_.x.format(tick), "middle");
    }
    for (const double tick : up_.ticks()) {
      out += svg::rule(kLeft, y(tick), right_, y(tick)) +
             svg::text(kLeft - 8, y(tick) + 4, plot_.y.format(tick), "end");
    }
    return out;
  }

  Markup draw(const Series& series, const std::string& colour) {
    const bool limit = series.style == Series::Style::Limit;
    const bool crowded = series.style == Series::Style::Curve && series.marks.size() > 150;
    std::string points;
    Markup marks;
    for (const Mark& mark : series.marks) {
      if (!across_.shows(mark.x) || !up_.shows(mark.y)) continue;
      points += fmt::format("{:.2f},{:.2f} ", x(mark.x), y(mark.y));
      if (!limit && mark.radius > 0) {
        marks += svg::linked(mark.row, circle(mark, crowded ? 1.5 : mark.radius, colour, "none"));
      }
      if (!mark.flag.empty()) marks += flag(mark);
    }
    if (series.style == Series::Style::Dots) {
      return Markup::element("g", {{"fill-opacity", "0.65"}}, marks);
    }
    return Markup::element("polyline", {{"points", points},
                                        {"fill", "none"},
                                        {"stroke", colour},
                                        {"stroke-width", "1.6"},
                                        {"stroke-dasharray", limit ? "6 4" : "none"}}) +
           marks;
  }

 private:
  double x(double value) const { return kLeft + across_.position(value) * (right_ - kLeft); }
  double y(double value) const { return bottom_ - up_.position(value) * (bottom_ - kTop); }

  Markup circle(const Mark& mark, double radius, const std::string& fill,
                const char* stroke) const {
    return Markup::element("circle",
                           {{"cx", svg::number(x(mark.x))},
                            {"cy", svg::number(y(mark.y))},
                            {"r", svg::number(radius)},
                            {"fill", fill},
                            {"stroke", stroke},
                            {"stroke-width", "1.6"}},
                           Markup::element("title", {}, mark.tooltip));
  }

  /// The label moves up until it is clear of the earlier ones, and is left out if it cannot.
  Markup flag(const Mark& mark) {
    const double middle = std::clamp(x(mark.x), kLeft + 20, right_ - 20);
    double line = y(mark.y) - 12;
    const auto in_the_way = [&](const auto& label) {
      return std::abs(label.first - middle) < 42 && std::abs(label.second - line) < 13;
    };
    while (std::ranges::any_of(labels_, in_the_way)) line -= 4;
    Markup out = circle(mark, 7, "none", "#d6336c");
    if (line > kTop - 16 && line > y(mark.y) - 48) {
      labels_.emplace_back(middle, line);
      out += svg::text(middle, line, mark.flag, "middle");
    }
    return Markup::element("g", {{"class", "flag"}, {"font-weight", "600"}}, out);
  }

  const Plot& plot_;
  double right_;
  double bottom_;
  Scale across_;
  Scale up_;
  std::vector<std::pair<double, double>> labels_;
};

}  // namespace

Markup Plot::svg(double width, double height) const {
  Canvas canvas(*this, width, height);
  Markup out = Markup::element("g", {{"font-weight", "600"}, {"font-size", "14"}},
                               svg::text(8, 17, shortened(title, 100))) +
               canvas.axes();
  svg::Legend legend(kLeft, width - kRightMargin, height);
  for (size_t i = 0; i < series.size(); ++i) {
    out += canvas.draw(series[i], svg::colour(i));
    if (!series[i].name.empty()) legend.add(series[i].name, svg::colour(i));
  }
  return svg::picture(width, legend.bottom(), title, out + legend.markup());
}

}  // namespace netlap
