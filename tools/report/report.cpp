#include "tools/report/report.h"

#include <algorithm>

#include "tools/cli/shared_options.h"
#include "tools/report/page.h"

namespace netlap {
namespace {

std::string facts_text(const Report::Facts& facts, const std::string& indent) {
  int width = 0;
  for (const auto& [name, value] : facts) width = std::max(width, display_width(printable(name)));
  std::string text;
  for (const auto& [name, value] : facts) {
    const std::string shown = printable(name);
    text += wrapped(value, indent + shown + std::string(width + 2 - display_width(shown), ' '));
  }
  return text;
}

std::string facts_markdown(const Report::Facts& facts) {
  std::string text;
  for (const auto& [name, value] : facts) {
    text += fmt::format("- {}: {}\n", markdown_text(name), markdown_text(value));
  }
  return text;
}

Markup facts_html(const Report::Facts& facts) {
  Markup list;
  for (const auto& [name, value] : facts) {
    list += Markup::element("dt", {}, name) + Markup::element("dd", {}, value);
  }
  return facts.empty() ? list : Markup::element("dl", {}, list);
}

/// An indented block has no closing fence for its content to imitate.
std::string as_code(const std::string& drawing) {
  std::string code;
  for (const std::string& line : split(drawing, '\n')) {
    if (!line.empty()) code += "    " + printable(line) + '\n';
  }
  return code;
}

}  // namespace

Report::Report(const std::string& title)
    : title_(title), text_(wrapped(title)), markdown_("# " + markdown_text(title) + '\n') {}

void Report::add(const std::string& text, const std::string& markdown, const Markup& html) {
  if (!text.empty()) text_ += (std::exchange(after_heading_, false) ? "" : "\n") + text;
  if (!markdown.empty()) markdown_ += '\n' + markdown;
  body_ += html + Markup::verbatim("\n");
}

void Report::heading(const std::string& text) {
  after_heading_ = false;
  add(wrapped(text), "## " + markdown_text(text) + '\n', Markup::element("h2", {}, text));
  after_heading_ = true;
}

void Report::paragraph(const std::string& text) {
  add(wrapped(text), markdown_text(text) + '\n', Markup::element("p", {}, text));
}

void Report::facts(const Facts& facts) {
  add(facts_text(facts, "  "), facts_markdown(facts), facts_html(facts));
}

void Report::callout(const std::string& headline, const Facts& details) {
  const std::string list = details.empty() ? "" : '\n' + facts_markdown(details);
  add(wrapped(headline, "* ") + facts_text(details, "  "),
      "**" + markdown_text(headline) + "**\n" + list,
      Markup::element("aside", {}, Markup::element("strong", {}, headline) + facts_html(details)));
}

void Report::sheet(const Sheet& sheet, size_t most_rows) {
  add(sheet.text(most_rows), sheet.markdown(most_rows), sheet.html());
}

void Report::figure(const Markup& svg, const std::string& drawing) {
  // Straight after a list, an indented block would be read as part of its last item.
  add(drawing, drawing.empty() ? "" : "<!-- plot -->\n\n" + as_code(drawing),
      Markup::element("figure", {}, svg));
}

void Report::page_only(const Report& part) { body_ += part.body_; }

std::string Report::html() const { return page(title_, body_); }

OptionGroup report_options() {
  constexpr auto kOutput = Option::Kind::Output;
  return {"Results",
          {json_option(),
           {"html", "FILE", "One self-contained page, with plots and sortable tables", kOutput},
           {"markdown", "FILE", "The report as Markdown", kOutput},
           {"csv", "FILE", "The main table, with plain numbers", kOutput}}};
}

void write_reports(const Arguments& arguments, const Report& report, const Sheet& data) {
  if (arguments.has("html")) write_output(arguments, "html", report.html());
  if (arguments.has("markdown")) write_output(arguments, "markdown", report.markdown());
  if (arguments.has("csv")) write_output(arguments, "csv", data.csv());
}

}  // namespace netlap
