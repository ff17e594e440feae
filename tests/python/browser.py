"""Opens a page in Chromium, and brings back what a script saw there."""

import html
import json
import re
import shutil
import subprocess

import pytest

needs_chromium = pytest.mark.skipif(
    not shutil.which("chromium"), reason="Chromium is not installed"
)

# `cut` names what is wider than the box that shows it.
VISITOR = """<script>
const seen = (() => { %s })();
seen.cut = [...document.querySelectorAll("html, .sheet, summary, summary span, dd")]
  .filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.textContent.slice(0, 80));
seen.text = document.body.innerText;
document.body.append(
  Object.assign(document.createElement("output"), {textContent: JSON.stringify(seen)}));
</script>"""


def visit(page, script="return {};"):
    """`script` is the body of a function that returns an object. The window is 1,280 px wide."""
    copy = page.with_name("visited.html")
    copy.write_text(page.read_text().replace("</body>", VISITOR % script + "</body>"))
    browser = ["chromium", "--headless", "--no-sandbox", "--disable-gpu", "--dump-dom"]
    browser += ["--window-size=1280,800", "--host-resolver-rules=MAP * ~NOTFOUND"]
    browser += [f"--user-data-dir={page.parent / 'browser'}", copy.as_uri()]
    dom = subprocess.run(browser, capture_output=True, text=True, timeout=120)
    return json.loads(html.unescape(re.search("<output>(.*)</output>", dom.stdout)[1]))
