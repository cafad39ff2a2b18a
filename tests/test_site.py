"""The site on a phone. It must have been built, with `python3 run.py docs`."""

from pathlib import Path

import pytest

SITE, WIDTH = Path(__file__).parents[1] / "site", 360
CUT_OFF = "formulas => formulas.filter(f => f.scrollWidth > f.clientWidth).map(f => f.textContent)"
# Two panels side by side are wider than this many pixels.
UNREADABLE = (
    "all => all.filter(i => !(0 < i.naturalWidth && i.naturalWidth < 1000)).map(i => i.src)"
)
SPLIT_NUMBERS = r"""article => {
    const texts = document.createTreeWalker(article, NodeFilter.SHOW_TEXT), split = [];
    for (let text; (text = texts.nextNode()); )
        for (const number of text.data.matchAll(/\de-\d/g)) {
            const range = new Range();
            range.setStart(text, number.index);
            range.setEnd(text, number.index + 4);
            if (range.getClientRects().length > 1) split.push(text.data);
        }
    return split;
}"""

pytestmark = pytest.mark.skipif(not SITE.exists(), reason="the site has not been built")


@pytest.fixture(scope="module")
def page(browser):
    return browser.new_context(viewport={"width": WIDTH, "height": 800}, offline=True).new_page()


def test_no_formula_or_number_is_cut_and_every_figure_can_be_read(page):
    formulas = figures = 0
    for path in [SITE / "index.html", *SITE.glob("docs/*.html")]:
        page.goto(path.as_uri())
        assert page.evaluate("document.fonts.ready.then(() => document.body.scrollWidth)") <= WIDTH
        assert not page.locator(".displayed").evaluate_all(CUT_OFF), path.name
        assert not page.locator("article").evaluate(SPLIT_NUMBERS), path.name
        images = page.locator("article img:not(.gallery img)")
        assert images.evaluate_all("all => all.every(each => each.closest('a').href == each.src)")
        assert not images.evaluate_all(UNREADABLE), path.name
        formulas, figures = formulas + page.locator(".displayed").count(), figures + images.count()
    assert formulas > 10 and figures > 20


def test_code_has_a_copy_button_and_its_output_has_none(page):
    page.goto((SITE / "docs/idea.html").as_uri())
    page.wait_for_selector(".copybtn", state="attached")
    assert page.locator(".copybtn").count() == page.locator(".highlight-python").count()


@pytest.mark.parametrize(
    "query, found", [("cl.coupling_distance", "coupling_distance"), ("huggingface", "samplers")]
)
def test_the_search_knows_what_people_type(page, query, found):
    page.goto(f"{(SITE / 'search.html').as_uri()}?q={query}")
    assert page.wait_for_selector(f"ul.search a[href*='{found}']").is_visible()
