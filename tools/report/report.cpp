#include "tools/report/report.h"

#include <algorithm>

#include "tools/cli/help.h"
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

/// Its fence is longer than any run of backticks in it.
std::string code_span(std::string_view code) {
  std::string fence = "`";
  while (code.find(fence) != std::string_view::npos) fence += '`';
  return fence + printable(code) + fence;
}

std::string prose_markdown(const std::string& text) {
  return join(split_at_commands(text), "", [](const TextPart& part) {
    return part.is_command ? code_span(part.text) : markdown_text(part.text);
  });
}

Markup prose_html(const std::string& text) {
  Markup html;
  for (const auto& [part, is_command] : split_at_commands(text)) {
    html += is_command ? Markup::element("code", {}, part) : part;
  }
  return html;
}

std::string facts_markdown(const Report::Facts& facts, const std::string& indent = "") {
  std::string text;
  for (const auto& [name, value] : facts) {
    text += fmt::format("{}- {}: {}\n", indent, markdown_text(name), prose_markdown(value));
  }
  return text;
}

/// An indented code block, because a name could close a fenced one.
std::string as_code(const std::string& drawing) {
  std::string code;
  for (const std::string& line : split(drawing, '\n')) {
    if (!line.empty()) code += "    " + printable(line) + '\n';
  }
  return code;
}

}  // namespace

Markup facts_html(const Report::Facts& facts) {
  Markup list;
  for (const auto& [name, value] : facts) {
    list += Markup::element("dt", {}, name) + Markup::element("dd", {}, prose_html(value));
  }
  return facts.empty() ? list : Markup::element("dl", {}, list);
}

Report::Report(const std::string& title, Formats formats)
    : title_(title),
      formats_(formats),
      text_(wrapped(title)),
      markdown_("# " + markdown_text(title) + '\n') {}

void Report::add(const std::string& text, const std::string& markdown, const Markup& html) {
  if (renders(kTerminal) && !text.empty()) {
    text_ += (std::exchange(joins_next_, false) ? "" : "\n") + text;
  }
  if (renders(kMarkdown) && !markdown.empty()) markdown_ += '\n' + markdown;
  if (renders(kHtml)) body_ += html + Markup::verbatim("\n");
}

void Report::heading(const std::string& text) {
  if (renders(kTerminal)) joins_next_ = false;
  add(wrapped(text), "## " + markdown_text(text) + '\n', Markup::element("h2", {}, text));
  if (renders(kTerminal)) joins_next_ = true;
}

void Report::paragraph(const std::string& text) {
  add(wrapped(text), prose_markdown(text) + '\n', Markup::element("p", {}, prose_html(text)));
}

void Report::facts(const Facts& facts) {
  add(facts_text(facts, "  "), facts_markdown(facts), facts_html(facts));
}

void Report::metrics(const std::vector<Metric>& metrics) {
  std::string text;
  Facts facts;
  for (const auto& [name, value, remark] : metrics) {
    const std::string start = printable(fmt::format("{:12}{:>10}", name, value));
    text += remark.empty() ? start + '\n' : wrapped(remark, start + "   ");
    facts.emplace_back(name, remark.empty() ? value : fmt::format("{} ({})", value, remark));
  }
  if (renders(kTerminal)) joins_next_ = false;
  add(text, facts_markdown(facts), facts_html(facts));
}

void Report::list_item(int number, const std::string& subject, const std::string& text,
                       const Facts& details) {
  const std::string marker = fmt::format("{}. ", number);
  const std::string indent(marker.size(), ' ');
  const std::string lead = subject.empty() ? "" : subject + ": ";
  std::string lines = wrapped(lead + text, marker);
  for (const auto& [name, value] : details) lines += wrapped(value, indent + name + ": ");
  const std::string bold = subject.empty() ? "" : "**" + markdown_text(subject) + ":** ";
  const Markup html =
      Markup::element("strong", {}, marker + lead) + prose_html(text) + facts_html(details);
  add(lines, marker + bold + prose_markdown(text) + '\n' + facts_markdown(details, indent),
      Markup::element("aside", {}, html));
  if (renders(kTerminal)) joins_next_ = true;
}

void Report::callout(const std::string& headline, const Facts& details) {
  const std::string list = details.empty() ? "" : '\n' + facts_markdown(details);
  add(wrapped(headline, "* ") + facts_text(details, "  "),
      "**" + prose_markdown(headline) + "**\n" + list,
      Markup::element("aside", {},
                      Markup::element("strong", {}, prose_html(headline)) + facts_html(details)));
}

void Report::sheet(const Sheet& sheet, size_t most_rows) {
  add(renders(kTerminal) ? sheet.text(most_rows) : "",
      renders(kMarkdown) ? sheet.markdown(most_rows) : "",
      renders(kHtml) ? sheet.html() : Markup());
}

void Report::figure(const Markup& svg, const std::string& drawing) {
  // Straight after a list, an indented block would be read as part of its last item.
  add(drawing, drawing.empty() ? "" : "<!-- plot -->\n\n" + as_code(drawing),
      Markup::element("figure", {}, svg));
}

void Report::block(const Markup& html) { add("", "", html); }

void Report::only(Formats formats, const std::function<void()>& add_content) {
  if (!renders(formats)) return;
  const Formats outer = std::exchange(formats_, formats_ & formats);
  add_content();
  formats_ = outer;
}

std::string Report::html(const Facts& footer) const {
  return page(title_, body_ + Markup::element("footer", {}, facts_html(footer)));
}

OptionGroup report_options() {
  constexpr auto kOutput = Option::Kind::Output;
  return {"Results",
          {json_option(),
           {"html", "FILE", "One self-contained page, with plots and sortable tables", kOutput},
           {"markdown", "FILE", "The report as Markdown", kOutput},
           {"csv", "FILE", "The main table, with plain numbers", kOutput}}};
}

Formats requested_formats(const Arguments& arguments) {
  return kTerminal | (arguments.has("markdown") ? kMarkdown : 0) |
         (arguments.has("html") ? kHtml : 0);
}

Report::Facts provenance(const Arguments& arguments) {
  return {{"version", split(version_line(), '\n').front()},
          {"command", "netlap " + join(arguments.words, " ", shell_word)}};
}

void write_reports(const Arguments& arguments, const Report& report, const Sheet& data) {
  if (arguments.has("html")) write_output(arguments, "html", report.html(provenance(arguments)));
  if (arguments.has("markdown")) write_output(arguments, "markdown", report.markdown());
  if (arguments.has("csv")) write_output(arguments, "csv", data.csv());
}

}  // namespace netlap
