#include "tools/report/page.h"

namespace netlap {
namespace {

constexpr Markup::Literal kHead = R"(<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --ink: #1c2430; --dim: #5d6877; --paper: #fff; --tint: #f3f5f8;
        --rule: #dde2e9; --accent: #d9730d; }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e3e7ed; --dim: #9aa5b4; --paper: #14181e; --tint: #1e242d; --rule: #313a47; }
}
body { max-width: 1180px; margin: 0 auto; padding: 24px 24px 64px; color: var(--ink);
       background: var(--paper); font: 14px/1.5 system-ui, sans-serif; overflow-wrap: anywhere; }
h1 { font-size: 22px; margin: 8px 0 16px; }
h2 { font-size: 16px; margin: 32px 0 10px; }
dl { display: grid; grid-template-columns: fit-content(30%) 1fr; gap: 2px 18px; margin: 10px 0; }
dt { color: var(--dim); }
dd { margin: 0; }
code { font-size: 13px; white-space: pre-wrap; user-select: all; }
aside { margin: 12px 0; padding: 10px 14px; background: var(--tint);
        border-left: 3px solid var(--accent); }
aside dl { margin: 6px 0 0; }
figure { margin: 12px 0; }
figure svg { max-width: 100%; height: auto; color: var(--ink); }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(480px, 100%), 1fr)); }
footer { margin-top: 40px; border-top: 1px solid var(--rule); font-size: 12px; color: var(--dim); }
figure .paper { fill: var(--paper); }
.sheet { margin: 16px 0; max-height: 80vh; overflow: auto; }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; }
th, td { padding: 4px 8px; text-align: left; vertical-align: top; white-space: nowrap;
         border-bottom: 1px solid var(--rule); }
th { position: sticky; top: 0; background: var(--tint); }
th button { all: unset; cursor: pointer; }
th button:focus-visible { outline: 2px solid var(--accent); }
th[aria-sort=ascending] button::after { content: " \25B4"; }
th[aria-sort=descending] button::after { content: " \25BE"; }
th { white-space: normal; overflow-wrap: normal; vertical-align: bottom; }
td.long { white-space: normal; min-width: 14ch; }
.number { text-align: right; }
tbody tr:hover, summary:hover { background: var(--tint); }
[data-row] { cursor: pointer; }
g[data-row]:hover { filter: brightness(1.25); }
.tree { font-size: 13px; font-variant-numeric: tabular-nums; }
.tree details > details, .tree dl { margin-left: 18px; }
.tree summary { display: grid; grid-template-columns: 14px 1fr 190px 76px 56px 160px; gap: 0 8px;
                padding: 3px 0; cursor: pointer; border-bottom: 1px solid var(--rule); }
.tree summary::before { content: "\25B8"; color: var(--dim); }
.tree [open] > summary::before { content: "\25BE"; }
.tree .kind, .tree .remark { color: var(--dim); }
.tree .remark { margin-left: 8px; }
.tree .bar i { display: block; height: 10px; margin-top: 5px; background: #2f7ed8; }
.tree .found { outline: 2px solid var(--accent); }
@media (max-width: 800px) { .tree summary { grid-template-columns: 14px 1fr 20% 76px 56px 0; } }
</style>
)";

constexpr Markup::Literal kScript = R"(<script>
for (const title of document.querySelectorAll("th")) title.addEventListener("click", () => {
  const numeric = title.classList.contains("number");
  const before = title.getAttribute("aria-sort");
  const descending = before ? before === "ascending" : numeric;
  for (const other of title.parentNode.cells) other.removeAttribute("aria-sort");
  title.setAttribute("aria-sort", descending ? "descending" : "ascending");
  const order = numeric
    ? (a, b) => (a.dataset.value ?? -1e308) - (b.dataset.value ?? -1e308)
    : (a, b) => a.textContent.localeCompare(b.textContent, "en", {numeric: true});
  const body = title.closest("table").tBodies[0];
  const rows = [...body.rows].sort((a, b) =>
    (descending ? -1 : 1) * order(a.cells[title.cellIndex], b.cells[title.cellIndex]));
  for (const row of rows) body.append(row);
});
document.addEventListener("click", event => {
  const row = document.getElementById(event.target.closest("[data-row]")?.dataset.row);
  if (!row) return;
  for (let fold = row; fold; fold = fold.parentElement.closest("details")) fold.open = true;
  document.querySelector(".found")?.classList.remove("found");
  row.classList.add("found");
  row.scrollIntoView({block: "center"});
});
</script>
)";

}  // namespace

std::string page(const std::string& title, const Markup& body) {
  const Markup head = Markup::verbatim(kHead) + Markup::element("title", {}, title);
  const Markup content = Markup::element("h1", {}, title) + body + Markup::verbatim(kScript);
  const Markup both = Markup::element("head", {}, head) + Markup::element("body", {}, content);
  return "<!DOCTYPE html>\n" + Markup::element("html", {{"lang", "en"}}, both).source() + '\n';
}

}  // namespace netlap
