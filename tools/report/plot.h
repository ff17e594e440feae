#pragma once

#include <string>
#include <vector>

#include "tools/report/markup.h"

namespace netlap {

/// "12", "0.25", "4096", "1.05M", "100M".
std::string short_number(double value);
/// "5 ms", without the digits that a measurement would have.
std::string short_seconds(double seconds);

struct Axis {
  std::string label;
  bool logarithmic = false;
  std::string (*format)(double) = short_number;
};

struct Mark {
  double x = 0;
  double y = 0;
  std::string tooltip;  ///< shown on hover
  std::string flag;     ///< if not empty, the mark is ringed and labelled with this
  double radius = 3;    ///< 0 for a point that only shapes its curve
  std::string row;      ///< the id of the page's element that a click on it goes to, if any
};

struct Series {
  enum class Style : uint8_t { Curve, Dots, Limit };

  std::string name;
  std::vector<Mark> marks;
  Style style = Style::Curve;
};

/// A linear y axis includes zero. Marks that an axis cannot show are left out.
struct Plot {
  std::string title;
  Axis x;
  Axis y;
  std::vector<Series> series;

  /// A standalone SVG document. Its size is in pixels, without the legend.
  Markup svg(double width = 900, double height = 410) const;
  /// As text, with a caret under each flagged mark.
  std::string text(int width) const;
};

}  // namespace netlap
