#pragma once

#include <string>
#include <utility>
#include <vector>

#include "tools/cli/command.h"
#include "tools/report/markup.h"
#include "tools/report/sheet.h"

namespace netlap {

/// A command's result, written once and read in the terminal, as Markdown or as one self-contained
/// web page. Every string given to it stays text in all of them.
class Report {
 public:
  /// A name and its value.
  using Facts = std::vector<std::pair<std::string, std::string>>;

  explicit Report(const std::string& title);

  void heading(const std::string& text);
  void paragraph(const std::string& text);
  void facts(const Facts& facts);
  /// A conclusion or a warning that should catch the eye, with what there is to say about it.
  void callout(const std::string& headline, const Facts& details = {});
  /// The page has all rows, sortable; the terminal and Markdown have the first `most_rows`.
  void sheet(const Sheet& sheet, size_t most_rows = SIZE_MAX);
  /// `drawing` stands in for the picture in the terminal and in Markdown; it may be empty.
  void figure(const Markup& svg, const std::string& drawing = "");
  /// Adds all of `part` but its title to the page alone.
  void page_only(const Report& part);

  const std::string& text() const { return text_; }
  const std::string& markdown() const { return markdown_; }
  std::string html() const;

 private:
  void add(const std::string& text, const std::string& markdown, const Markup& html);

  std::string title_;
  std::string text_;
  std::string markdown_;
  Markup body_;
  bool after_heading_ = true;
};

/// --html, --markdown, --csv and --json.
OptionGroup report_options();

/// Writes whichever of --html, --markdown and --csv are given. The CSV file holds `data` alone.
void write_reports(const Arguments& arguments, const Report& report, const Sheet& data);

}  // namespace netlap
