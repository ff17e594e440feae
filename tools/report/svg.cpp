#include "tools/report/svg.h"

#include <array>

#include "runtime/base/text.h"
#include "tools/report/terminal_text.h"

namespace netlap::svg {

std::string colour(size_t index) {
  static constexpr std::array kColours = {"#2f7ed8", "#e08a00", "#009e73", "#cc79a7",
                                          "#56b4e9", "#d55e00", "#8866cc", "#8a929c"};
  return kColours[index % kColours.size()];
}

std::string number(double value) { return fmt::format("{:.2f}", value); }

Markup picture(double width, double height, const std::string& title, const Markup& content) {
  const Markup paper = Markup::element(
      "rect", {{"class", "paper"}, {"width", "100%"}, {"height", "100%"}, {"fill", "#fff"}});
  return Markup::element("svg",
                         {{"xmlns", "http://www.w3.org/2000/svg"},
                          {"viewBox", fmt::format("0 0 {:.0f} {:.0f}", width, height)},
                          {"width", fmt::format("{:.0f}", width)},
                          {"height", fmt::format("{:.0f}", height)},
                          {"role", "img"},
                          {"aria-label", title},
                          {"font-family", "system-ui, sans-serif"},
                          {"font-size", "12"},
                          {"fill", "currentColor"}},
                         paper + content);
}

Markup text(double x, double y, const std::string& words, const char* anchor) {
  return Markup::element("text", {{"x", number(x)}, {"y", number(y)}, {"text-anchor", anchor}},
                         words);
}

Markup rule(double x1, double y1, double x2, double y2) {
  return Markup::element("path",
                         {{"d", fmt::format("M{:.2f} {:.2f}L{:.2f} {:.2f}", x1, y1, x2, y2)},
                          {"stroke", "currentColor"},
                          {"opacity", "0.15"}});
}

Markup box(double x, double y, double width, double height, const std::string& fill,
           const std::string& tooltip) {
  return Markup::element("rect",
                         {{"x", number(x)},
                          {"y", number(y)},
                          {"width", number(width)},
                          {"height", number(height)},
                          {"fill", fill}},
                         tooltip.empty() ? Markup() : Markup::element("title", {}, tooltip));
}

Markup linked(const std::string& row, const Markup& shape) {
  return row.empty() ? shape : Markup::element("g", {{"data-row", row}}, shape);
}

void Legend::add(const std::string& name, const std::string& fill) {
  const std::string shown = shortened(name, 60);
  const double width = 34 + 7.0 * display_width(shown);
  if (x_ > left_ && x_ + width > right_) {
    x_ = left_;
    y_ += 18;
  }
  markup_ += box(x_, y_, 10, 10, fill) + text(x_ + 15, y_ + 9.5, shown);
  x_ += width;
}

}  // namespace netlap::svg
