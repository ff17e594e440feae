#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "tools/cli/command.h"
#include "tools/report/formats.h"
#include "tools/report/markup.h"
#include "tools/report/sheet.h"

namespace netlap {

/// A command's result, described once and rendered for the terminal, as Markdown and as one
/// self-contained HTML page. Every string given to it is escaped for each of them.
class Report {
 public:
  /// A name and its value.
  using Facts = std::vector<std::pair<std::string, std::string>>;

  struct Metric {
    std::string name;
    std::string value;
    std::string remark;  ///< may be empty
  };

  /// Only `formats` are rendered.
  explicit Report(const std::string& title, Formats formats = kAllFormats);

  void heading(const std::string& text);
  void paragraph(const std::string& text);
  void facts(const Facts& facts);
  /// Headline numbers, aligned in a column in the terminal.
  void metrics(const std::vector<Metric>& metrics);
  /// One item of a numbered list. `subject`, which may be empty, is emphasised before `text`.
  void list_item(int number, const std::string& subject, const std::string& text,
                 const Facts& details);
  /// A highlighted conclusion or warning, with its details.
  void callout(const std::string& headline, const Facts& details = {});
  /// The page has all rows, sortable; the terminal and Markdown have the first `most_rows`.
  void sheet(const Sheet& sheet, size_t most_rows = SIZE_MAX);
  /// The terminal and Markdown get `drawing`, a text version that may be empty, for the SVG.
  void figure(const Markup& svg, const std::string& drawing = "");
  /// Markup for the page alone.
  void block(const Markup& html);
  /// What `add_content` adds to this report appears only in `formats`. It is not called if none of
  /// them is rendered.
  void only(Formats formats, const std::function<void()>& add_content);

  const std::string& text() const { return text_; }
  const std::string& markdown() const { return markdown_; }
  /// `footer` says how the page was made.
  std::string html(const Facts& footer = {}) const;

 private:
  bool renders(Formats format) const { return (formats_ & format) != 0; }
  void add(const std::string& text, const std::string& markdown, const Markup& html);

  std::string title_;
  Formats formats_;
  std::string text_;
  std::string markdown_;
  Markup body_;
  bool joins_next_ = true;  ///< the terminal gets no blank line before the next block
};

Markup facts_html(const Report::Facts& facts);

/// --html, --markdown, --csv and --json.
OptionGroup report_options();

/// The terminal, and whichever of --html and --markdown are given.
Formats requested_formats(const Arguments& arguments);

/// The version of netlap and the command line, for the footer of a page.
Report::Facts provenance(const Arguments& arguments);

/// Writes whichever of --html, --markdown and --csv are given. The CSV file holds `data` alone.
void write_reports(const Arguments& arguments, const Report& report, const Sheet& data);

}  // namespace netlap
