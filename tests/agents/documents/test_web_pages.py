"""Web pages, as their readers see them."""

import pytest

from support.document_samples import notes, read, text

LINKS = [f'<a href="/section/{n}">Section number {n}</a>' for n in range(400)]
ITEMS = "".join(f"<li>{link}</li>" for link in LINKS)
ARTICLE = "<h1>Bridge closed</h1>" + "<p>The old bridge is closed until Friday, the council said today.</p>" * 3


def page(html, **options):
    return text(html.encode(), "page.html", **options)


def test_prices_notices_tables_and_links_keep_their_meaning():
    shown = page(
        """<title>Shop</title><base href="/en/"><header>Outage today</header><script>var x = "code"</script>
        <form><s>$39.99</s> $24<sup>95</sup> <input value="3"><select><option>S<option selected>M</select></form>
        <table><tr><th>Part<th>State<tr><td>API<td>down</table><a href="cart">Cart</a>""",
        url="https://shop.example/a/b",
    )
    for expected in ("Shop", "Outage today", "~~$39.99~~ $24^95^ 3", "M (selected)", "| API | down |"):
        assert expected in shown
    assert "[Cart](https://shop.example/en/cart)" in shown
    assert "code" not in shown


@pytest.mark.parametrize(
    "hiding", ["hidden", 'style="DISPLAY: none"', 'style="visibility:hidden"', 'class="gone"', 'id="old"']
)
def test_hidden_text_is_named_and_marked_when_asked_for(hiding):
    html = f"<style>/* {{ */ .gone, #old {{ display:none }}</style><p>In stock</p><div {hiding}><b>Sold out</b></div>"
    assert page(html) == "In stock\n"
    assert "hidden text. whole=true" in notes(html.encode(), "page.html")
    assert "(hidden: Sold out)" in page(html, whole=True)


def test_what_a_screen_shows_is_not_taken_for_hidden():
    styles = """.tab {display:none} .tab.on {display:block} @media print {.screen {display:none}} body {display:none}
        .wide {display:none} @media (min-width: 600px) {.wide {display:flex}} p:::bad {display:none}"""
    html = f'<style>{styles}</style><p class="tab on">a<p class="tab">b<p class="screen">c<p class="wide">d'
    assert page(html).split() == ["a", "c", "d"]


@pytest.mark.parametrize(
    "menu",
    [f"<nav><ul>{ITEMS}</ul></nav>", f"<div><p>Welcome</p><ul>{ITEMS}</ul></div>", " ".join(LINKS)],
    ids=["nav", "list", "bare"],
)
@pytest.mark.parametrize("wrapper", ["{}", "<div><div>{}</div></div>"])
def test_the_article_comes_before_the_menus(menu, wrapper):
    html = menu + wrapper.format(ARTICLE) + menu
    assert "closed until Friday" in page(html)[:200]
    assert "Section number 399" in page(html, whole=True)


def test_a_page_of_links_and_the_way_to_the_next_page_are_kept():
    shown = page(f'<h1>Index</h1><ul>{ITEMS}</ul><nav><a href="/2">Next</a></nav>', url="https://a.example/")
    assert shown.index("Section number 0") < shown.index("Section number 399") < shown.index("https://a.example/2")


def test_a_declared_charset_is_followed_unless_the_page_was_saved_again():
    html = '<meta charset="iso-8859-2"><p>ł'
    assert text(html.encode("iso-8859-2"), "a.html") == text(html.encode(), "a.html") == "ł\n"
    assert text(html.encode("cp1257"), media_type="text/html; charset=windows-1257") == "ł\n"


def test_a_page_is_told_by_its_label_or_under_an_office_name():
    html = b"<html><table><tr><td>a<td>1</table>"
    assert [read(html, name).kind for name in ("A.HTM", "export.xls", "view.jinja")] == ["html", "html", "text"]
    assert text(html, "a.html", media_type="text/plain") == html.decode()


def test_deep_nesting_loses_no_text():
    assert "bottom" in page("<div>" * 200_000 + "bottom")


def test_a_page_that_needs_scripts_says_so():
    assert "JavaScript" in notes(b'<div id="app"></div><script>' + b"render();" * 50 + b"</script>", "a.html")
