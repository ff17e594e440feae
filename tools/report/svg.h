#pragma once

#include <string>

#include "tools/report/markup.h"

namespace netlap::svg {

// Shapes for the plots and the timeline. Lines and text take the colour of the page around them.

/// One of a few colours that are distinct on light and dark pages, and to colour-blind readers.
std::string colour(size_t index);
std::string number(double value);

Markup picture(double width, double height, const std::string& title, const Markup& content);
/// `anchor` is "start", "middle" or "end".
Markup text(double x, double y, const std::string& words, const char* anchor = "start");
Markup rule(double x1, double y1, double x2, double y2);
/// `tooltip` is shown on hover.
Markup box(double x, double y, double width, double height, const std::string& fill,
           const std::string& tooltip = "");

/// A click on it goes to the page's element with the id `row`, unless that is empty.
Markup linked(const std::string& row, const Markup& shape);

/// Coloured squares with their names, in rows.
class Legend {
 public:
  Legend(double left, double right, double top) : left_(left), right_(right), x_(left), y_(top) {}

  void add(const std::string& name, const std::string& fill);
  const Markup& markup() const { return markup_; }
  double bottom() const { return y_ + 22; }

 private:
  double left_;
  double right_;
  double x_;
  double y_;
  Markup markup_;
};

}  // namespace netlap::svg
