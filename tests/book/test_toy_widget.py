"""The toys' draggable OOD points in Chromium, against the detectors in Python."""

import json

import pytest
from bs4 import BeautifulSoup
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from oodpaper.book import toys
from tests.book.test_browser import BOOK, browser, faults_of, resize, visit  # noqa: F401

# None is the default, so a widget that ignored the page's parameters would fail.
PARAMETERS = {"seed": 3, "toy_1_ood": [-1.25, -2], "toy_1_std": 1.0, "toy_2_ood": [-2, -1.5]}
STATIC = (BOOK / "_static").as_uri()
HEAD = f"""<!doctype html><html data-theme="light"><meta charset="utf-8">
<link rel="stylesheet" href="{STATIC}/book.css"><link rel="stylesheet" href="{STATIC}/toy.css">
<script src="{STATIC}/toy.js"></script>"""


@pytest.fixture
def shown(page):
    return page("toys", draws=2, **PARAMETERS)


@pytest.fixture
def markup(shown):
    return BeautifulSoup(shown["text"], "html.parser").select_one(".toys")


@pytest.fixture
def chrome(browser, markup, tmp_path):  # noqa: F811
    """On a page that has only the widgets, and room to scroll."""
    path = tmp_path / "toys.html"
    path.write_text(f'{HEAD}<article style="height: 300vh">{markup}</article>', encoding="utf-8")
    resize(browser, 700)
    visit(browser, path.as_uri())
    return browser


class Widget:
    def __init__(self, chrome, number):
        self.number = number
        self.box = chrome.find_elements(By.CSS_SELECTOR, "[data-toy]")[number - 1]
        self.handle, self.plot, self.reset = map(self.find, [".toy-handle", "svg", "button"])
        self.start = PARAMETERS[f"toy_{number}_ood"]
        self.unit = self.plot.rect["width"] / json.loads(self.box.get_attribute("data-toy"))["span"]

    def find(self, selector):
        return self.box.find_element(By.CSS_SELECTOR, selector)

    def centre(self):
        return json.loads(self.find(".toy-centre").text)

    def checked_aurocs(self):
        """Python draws the toy afresh at the centre in the readout, and must print the same."""
        geometry = {"std": PARAMETERS["toy_1_std"]} if self.number == 1 else {}
        draw = toys.toy_1 if self.number == 1 else toys.toy_2
        toy = draw(PARAMETERS["seed"], ood_mean=self.centre(), **geometry)
        expected = toys.ToyDetectors(toy).aurocs()
        found = [b.text for b in self.box.find_elements(By.CSS_SELECTOR, "[role=status] b")]
        assert found == [f"{expected[method]:.1%}" for method in ("msp", "(min, min)")]
        return found


def drag(chrome, element, right, down):
    ActionChains(chrome, duration=0).drag_and_drop_by_offset(element, right, down).perform()


def swipe(chrome, element, right, down):
    edges = chrome.execute_script("return arguments[0].getBoundingClientRect()", element)
    x, y = edges["x"] + edges["width"] / 2, edges["y"] + edges["height"] / 2
    for kind, share in [("touchStart", 0), ("touchMove", 0.5), ("touchMove", 1), ("touchEnd", 1)]:
        points = [] if kind == "touchEnd" else [{"x": x + share * right, "y": y + share * down}]
        chrome.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})


def scrolled(chrome):
    return chrome.execute_script("return scrollY")


@pytest.mark.parametrize("gesture", [drag, swipe])
def test_dragging_moves_both_aurocs_as_in_python(chrome, gesture):
    for widget in (Widget(chrome, 1), Widget(chrome, 2)):
        assert widget.centre() == widget.start
        before = widget.checked_aurocs()
        gesture(chrome, widget.handle, 30, -25)
        target = [widget.start[0] + 30 / widget.unit, widget.start[1] + 25 / widget.unit]
        assert widget.centre() == pytest.approx(target, abs=0.1) and not scrolled(chrome)
        assert all(a != b for a, b in zip(before, widget.checked_aurocs(), strict=True))
        widget.reset.click()
        assert widget.centre() == widget.start and widget.checked_aurocs() == before


def test_the_keyboard_moves_them_as_in_python(chrome):
    ActionChains(chrome).send_keys(Keys.TAB * 4).perform()
    widget = Widget(chrome, 2)
    assert chrome.switch_to.active_element == widget.handle
    assert widget.handle.accessible_name.startswith("Toy 2's OOD points")
    assert widget.handle.value_of_css_property("outline-style") == "solid"
    for keys, centre in [
        (Keys.DOWN + Keys.LEFT * 2, [-3, -2]),
        (Keys.UP * 2 + Keys.RIGHT * 2, [-2, -1]),
        (Keys.SHIFT + Keys.RIGHT * 2 + Keys.UP * 2, [-1.8, -0.8]),  # 76.25% rounds down
    ]:
        widget.handle.send_keys(keys)
        assert widget.centre() == centre and not scrolled(chrome)
        widget.checked_aurocs()


def test_a_click_places_the_points_and_a_drag_cannot_lose_them(chrome):
    widget = Widget(chrome, 1)
    widget.plot.click()
    assert widget.centre() != widget.start
    widget.checked_aurocs()
    drag(chrome, widget.handle, 400, 0)
    assert widget.handle.rect["x"] + 24 < widget.plot.rect["x"] + widget.plot.rect["width"]
    widget.checked_aurocs()


def test_it_fits_a_phone_offline_and_a_swipe_beside_the_handle_scrolls(chrome, tmp_path):
    assert faults_of(chrome, tmp_path / "toys.html") == []
    resize(chrome, 360)
    widget = Widget(chrome, 1)
    swipe(chrome, widget.plot, 0, -100)
    assert WebDriverWait(chrome, 10).until(scrolled) and widget.centre() == widget.start


def test_a_notebook_gives_the_centres_and_names_the_parameters_in_place_of_the_plots(shown, markup):
    assert [code.text for code in markup.select("code")] == ["toy_1_ood", "toy_2_ood"]
    x, y = shown["shown"][1].toy.ood.mean(axis=0)
    assert f"OOD points is ({x:.1f}, {y:.1f})".replace("-", "−") in shown["text"]
    assert "and (8.0, 8.0)," in shown["text"]  # Toy 2's second ring
