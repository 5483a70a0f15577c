"""The built book in Chromium, from file://. `make all` or `make book` builds it.

What needs known content is tested on a small book, which is built here.
"""

import json
import shutil
from contextlib import chdir
from functools import cache
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import pytest
from bs4 import BeautifulSoup
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait
from sphinx_external_toc.parsing import parse_toc_yaml

from oodpaper.book.lookup import APPENDICES
from oodpaper.cli.main import main
from tests.small_book import SmallBook

BOOK = Path(__file__).parents[2] / "book"
SITE = BOOK / "_build" / "html"
PAGES = [str(Path(name).with_suffix("")) for name in parse_toc_yaml(BOOK / "_toc.yml")]
DESKTOP, PHONE = 1366, 375

FAULTS = r"""
const faults = [], article = document.querySelector("article").cloneNode(true);
for (const math of article.querySelectorAll(".math"))
    if (!math.querySelector("mjx-container") || math.querySelector("mjx-merror, [style*='red']"))
        faults.push("equation: " + math.textContent);
for (const traceback of article.querySelectorAll(".traceback, .stderr")) faults.push("traceback");
article.querySelectorAll("pre, code, .math, .sig, script").forEach(node => node.remove());
const raw = /\$[^$\n]+\$|\\[a-z]{2,}|\\[(\[]|\{(cite|eq|ref|class|func)[:}]|:::|\*\*|\]\(/g;
const unwritten = /\b(nan|NaN|inf|Traceback|np\.(float|int)\d+)\b|<NA>/g;
for (const found of article.textContent.match(raw) || []) faults.push("raw markup: " + found);
for (const output of article.querySelectorAll(".cell_output :is(p, td, th)"))
    for (const found of output.textContent.match(unwritten) || []) faults.push("text: " + found);
if (article.querySelector(".text_html:empty")) faults.push("empty output");
for (const image of document.images)
    if (!image.naturalWidth || !image.alt) faults.push("image: " + image.src);
return faults;
"""
FAINT = r"""
document.documentElement.dataset.theme = arguments[0];
const channels = colour => colour.match(/[\d.]+/g).map(Number);
const light = ([r, g, b]) => 0.05 + [0.2126, 0.7152, 0.0722].reduce(
    (sum, weight, n) => sum + weight * ([r, g, b][n] / 255) ** 2.2, 0);
function behind(node) {
    const colour = node ? channels(getComputedStyle(node).backgroundColor) : [255, 255, 255];
    return colour[3] < 0.5 ? behind(node.parentElement) : colour;
}
return [...document.querySelectorAll("article :is(p, td, th, small, .verdict)")].filter(node => {
    const ratio = light(channels(getComputedStyle(node).color)) / light(behind(node));
    return Math.max(ratio, 1 / ratio) < 3;
}).slice(0, 1).map(node => `faint: ${node.textContent} in ${arguments[0]}`);
"""
TABLES = """
const faults = [];
for (const box of document.querySelectorAll(".table-scroll")) {
    box.scrollTo(0, 0);
    for (let n = 0; n < 3; n++) await new Promise(requestAnimationFrame);
    const wide = box.scrollWidth > box.clientWidth + 1, frame = box.parentElement;
    const shadow = getComputedStyle(frame, "::after").boxShadow.includes("inset");
    const hint = getComputedStyle(frame, "::before").content.length > '"none"'.length;
    if ((wide || box.scrollHeight > box.clientHeight + 1) !== (shadow && hint)) faults.push("sign");
    box.scrollTo(box.scrollWidth, box.scrollHeight);
    const view = box.getBoundingClientRect();
    const all = kind => [...box.querySelectorAll(kind)].map(n => n.getBoundingClientRect());
    if (view.height > innerHeight || all("thead")[0].top < view.top - 1) faults.push("header");
    const heading = all(".heading th").at(-1);
    if (heading && heading.top < view.top + all("thead")[0].height - 2) faults.push("heading");
    const labels = all("th[scope=row], .heading span");
    if (labels.some(edges => edges.left < view.left - 1)) faults.push("labels");
    if (wide && all("th[scope=row]").some(e => e.width > 0.6 * view.width)) faults.push("covered");
}
return faults;
"""
TOO_WIDE = """
const page = document.documentElement, column = document.querySelector(".bd-article-container");
return [page, column].some(box => box && box.scrollWidth > box.clientWidth + 1);
"""


@pytest.fixture(scope="module")
def browser():
    if not (driver := shutil.which("chromedriver")):
        pytest.skip("needs Chromium and chromedriver")
    options = webdriver.ChromeOptions()
    for switch in ["headless", "no-sandbox", "disable-dev-shm-usage", "disable-gpu"]:
        options.add_argument(f"--{switch}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")  # a request is logged, not sent
    options.set_capability("goog:loggingPrefs", {"performance": "ALL", "browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


@pytest.fixture(scope="module")
def site():
    if not (SITE / "index.html").exists():
        pytest.skip("needs the book: run `make book` first")
    return SITE


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Built, with one page re-executed before there was a book and after."""
    book = SmallBook(tmp_path_factory.mktemp("small"))
    book.add_gallery()
    with chdir(book.root):
        assert main(["notebook", "gallery", "--output", "before"]) == 0
        assert main(["book"]) == 0
        assert main(["notebook", "gallery", "seeds=[41]"]) == 0
    return book


def resize(browser, width):
    screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)


def visit(browser, address):
    for log in ("performance", "browser"):
        browser.get_log(log)
    browser.get(address)
    browser.execute_script("return window.MathJax?.startup?.promise.then(() => null)")


@cache
def anchors(path):
    return {tag["id"] for tag in BeautifulSoup(path.read_bytes(), "html.parser").select("[id]")}


def faults_of(browser, page):
    resize(browser, DESKTOP)
    visit(browser, page.as_uri())
    faults = browser.execute_script(FAULTS)
    for link in set(browser.execute_script("return [...document.links].map(a => a.href)")):
        scheme, _, path, _, anchor = map(unquote, urlsplit(link))
        target = Path(path)
        if scheme == "file" and (not target.is_file() or anchor and anchor not in anchors(target)):
            faults.append(f"link: {link}")
    for theme in ("dark", "light"):
        faults += browser.execute_script(FAINT, theme)
    for width in (DESKTOP, PHONE):
        resize(browser, width)
        if browser.execute_script(TOO_WIDE):
            faults.append(f"sideways scroll: {width} px")
        faults += [f"table: {fault} at {width} px" for fault in browser.execute_script(TABLES)]
    for entry in browser.get_log("performance"):
        event = json.loads(entry["message"])["message"]
        if event["method"] == "Network.requestWillBeSent":
            scheme, _, path, *_ = urlsplit(address := event["params"]["request"]["url"])
            if scheme != "data" and not (scheme == "file" and Path(unquote(path)).is_file()):
                faults.append(f"request: {address}")
    return faults + [f"console: {entry['message']}" for entry in browser.get_log("browser")]


@pytest.mark.parametrize("name", PAGES)
def test_a_page_has_no_faults(browser, site, name):
    assert faults_of(browser, site / f"{name}.html") == []


def test_each_kind_of_fault_is_noticed(browser, tmp_path):
    page = tmp_path / "faulty.html"
    page.write_text(
        r"""<article><span class="math">\(x\)</span> $y$ <div class="traceback"></div>
        <div class="text_html"></div>
        <div class="cell_output"><table><td>1.0</td><td>nan</td></table></div>
        <img src="absent.png" alt="a"> <a href="#absent">a</a>
        <p style="width: 500px; color: #ddd">a</p>"""
    )
    faults = faults_of(browser, page)
    kinds = {"equation", "raw markup", "text", "traceback", "image", "link", "request", "faint"}
    assert {fault.split(":")[0] for fault in faults} == kinds | {
        "sideways scroll",
        "console",
        "empty output",
    }
    assert f"sideways scroll: {DESKTOP} px" not in faults


def test_everything_has_the_papers_number(site):
    tables = [*"123456789", "e-2", "e-3", "g"]
    wanted = {f"table-{n}" for n in tables} | {f"figure-{n}" for n in range(1, 7)}
    wanted |= {f"algorithm-{n}" for n in range(1, 6)}
    wanted |= {f"eq-{n}" for n in range(1, 22)}
    assert wanted <= set().union(*(anchors(site / f"{name}.html") for name in PAGES))
    for page, _, anchor in (place.partition("#") for place in APPENDICES):
        assert anchor in {"", *anchors(site / f"{page}.html")}


def test_no_page_holds_its_large_downloads(site):
    assert [name for name in PAGES if (site / f"{name}.html").stat().st_size > 500_000] == []


def links(browser, within):
    found = browser.find_elements(By.CSS_SELECTOR, f"{within} a")
    return [link.get_dom_attribute("href") for link in found]


def search(browser, site, query):
    resize(browser, DESKTOP)
    visit(browser, f"{(site / 'search.html').as_uri()}?q={quote(query)}")
    WebDriverWait(browser, 60).until(
        lambda b: b.find_element(By.CLASS_NAME, "search-summary").text.strip()
    )
    assert browser.get_log("browser") == []
    return links(browser, "#search-results")


def test_search_finds_a_page_an_item_and_an_api_entry(browser, site):
    assert any("errata.html" in link for link in search(browser, site, "misprints"))
    assert search(browser, site, "Table 7")[0].endswith("#table-7")
    assert search(browser, site, "Appendix E")[0] == "pod_schemes.html"
    assert search(browser, site, "Eq. 12")[0] == "methods.html#eq-12"
    assert search(browser, site, "op.Classifier")[0] == "guide/api.html#oodpaper.Classifier"
    assert search(browser, site, "max_logit")[0] == "guide/api.html#oodpaper.MaxLogit"


@pytest.mark.parametrize(
    ("query", "anchor"),
    [
        ("Table 7", "table-7"),
        ("table e.3", "table-e-3"),
        ("Fig. 2", "figure-2"),
        ("Eq. 12", "eq-12"),
        ("equation 12", "eq-12"),
        ("regret", "regret"),
        ("op.Classifier", "oodpaper.Classifier"),
        ("max_logit", "oodpaper.MaxLogit"),
    ],
)
def test_search_puts_what_is_named_first_and_once(browser, small, query, anchor):
    results = [link.partition("#")[2] for link in search(browser, small.site, query)]
    assert results[0] == anchor and results.count(anchor) == 1


@pytest.mark.parametrize(
    ("query", "lit"), [("Table E.3", set()), ("Table E", {"table"}), ("caption", {"caption"})]
)
def test_search_highlights_no_single_letter(browser, small, query, lit):
    search(browser, small.site, query)
    visit(browser, (small.site / "gallery.html").as_uri())
    marks = """await new Promise(done => setTimeout(done, 100));  // after Sphinx's own timer
        return [...document.querySelectorAll(".highlighted")].map(n => n.textContent)"""
    assert set(map(str.lower, browser.execute_script(marks))) == lit


def test_the_list_of_items_goes_by_number(browser, small):
    assert faults_of(browser, small.site / "list_of_items.html") == []
    in_order = ["table-7", "table-10", "table-e-3", "figure-2", "regret"]
    assert links(browser, "article li") == [f"gallery.html#{anchor}" for anchor in in_order]


@pytest.mark.parametrize("name", ["index", "gallery", "guide/reexecuting"])
def test_the_menu_shows_a_pages_numbers(browser, small, name):
    resize(browser, DESKTOP)
    visit(browser, (small.site / f"{name}.html").as_uri())
    (entry,) = browser.find_elements(By.CSS_SELECTOR, ".bd-links a:has(.numbers)")
    assert entry.text == "Gallery\nTables 7, 10, E.3 · Figure 2"


def test_wide_tables_heat_maps_and_boxes_have_no_faults(browser, small):
    assert faults_of(browser, small.site / "gallery.html") == []
    shaded = browser.find_elements(By.CLASS_NAME, "shaded")
    assert len({cell.value_of_css_property("background-color") for cell in shaded}) == 17

    loose = "table * { position: static !important } ::before { content: none !important }"
    add = "document.head.appendChild(document.createElement('style')).append(arguments[0])"
    browser.execute_script(add, loose)
    assert {"sign", "header", "heading", "labels"} <= set(browser.execute_script(TABLES))


def test_a_reexecuted_page_says_what_changed_and_links_to_the_book(browser, small):
    assert faults_of(browser, small.root / "reexecuted/html/gallery.html") == []
    book = "../../book/_build/html"
    assert {f"{book}/first.html", f"{book}/first.html#table-1", "#table-7"} <= set(
        links(browser, "article")
    )
    changed, answer = (browser.find_element(By.CLASS_NAME, name) for name in ("changed", "answer"))
    assert "[41]" in changed.text and "source" not in changed.text
    assert changed.location["y"] < answer.location["y"] < 900


def test_without_a_book_those_links_are_plain_text(browser, small):
    assert faults_of(browser, small.root / "before/html/gallery.html") == []
    assert not any("first" in link for link in links(browser, "article"))
    assert "a label" in browser.find_element(By.TAG_NAME, "article").text


def test_a_click_saves_a_table_a_figure_and_the_notebook(browser, site, tmp_path):
    saving = {"behavior": "allow", "downloadPath": str(tmp_path)}
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", saving)
    visit(browser, (site / "toys.html").as_uri())
    figure = browser.find_element(By.CSS_SELECTOR, "a[download$='.pdf']")  # the browser shows it
    assert (site / figure.get_dom_attribute("href")).read_bytes().startswith(b"%PDF")
    for suffix, start in {"tex": b"% Needs", "csv": b'\xef\xbb\xbf"split"', "ipynb": b"{"}.items():
        link = browser.find_element(By.CSS_SELECTOR, f"a[download$='.{suffix}']")
        browser.execute_script("arguments[0].click()", link)
        file = tmp_path / link.get_dom_attribute("download")
        content = WebDriverWait(browser, 60).until(lambda _, f=file: f.exists() and f.read_bytes())
        assert content.startswith(start)


def test_the_menu_opens_on_a_phone(browser, site):
    resize(browser, PHONE)
    visit(browser, (site / "index.html").as_uri())
    link = browser.find_element(By.CSS_SELECTOR, ".bd-links a[href='methods.html']")
    assert not link.is_displayed()
    browser.find_element(By.CSS_SELECTOR, ".bd-header-article .primary-toggle").click()
    assert WebDriverWait(browser, 60).until(lambda _: link.is_displayed())
