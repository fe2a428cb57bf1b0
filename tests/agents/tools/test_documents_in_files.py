"""The file tools on documents."""

import re

import pytest

from support.office_files import archive, docx, image, mail, scan, text_pdf
from support.tool_calls import Files
from wakeful.agents import ToolError

PAGE = '<html><body><nav><a href="/">Home</a></nav><h1 class="big">Tea &amp; cake</h1></body></html>'


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


async def test_a_scan_comes_as_pictures_and_says_how_to_see_the_rest(files):
    files.put("scan.pdf", scan(7))
    first = await files("read", path="scan.pdf")
    rest = re.search(r'pages="(.*?)"', first)[1]
    await files("read", path="scan.pdf", pages=rest)
    assert [name for name, _, _ in files.harness.attached] == [f"scan.pdf, page {n}" for n in range(1, 8)]


async def test_the_footer_of_a_part_leads_to_its_next_page(files):
    files.put("a.eml", mail("Hello", {"a.zip": archive({"long.txt": "".join(f"{n}\n" for n in range(1000))})}))
    page = await files("read", path="a.eml", part="a.zip/long.txt")
    offset = re.search(r'Read on with offset=(\d+), part="a.zip/long.txt"\.\]$', page)[1]
    assert (await files("read", path="a.eml", part="a.zip/long.txt", offset=offset)).startswith(f"{int(offset) - 1}\n")


async def test_a_saved_page_gives_its_text_and_on_request_its_source(files):
    files.put("saved.html", PAGE)
    text = await files("read", path="saved.html")
    assert "# Tea & cake" in text and "source=true" in text and "Home" not in text
    assert "Home" in await files("read", path="saved.html", whole=True)
    assert await files("search", pattern="tea & cake") == "saved.html:1: # Tea & cake"
    assert await files("search", pattern="class=") == f"saved.html (source=true):1: {PAGE}"
    assert await files("read", path="saved.html", source=True) == PAGE


@pytest.mark.parametrize("neighbour", ["site/style.css", ".git/HEAD", None])
async def test_a_page_of_a_project_gives_its_source(files, neighbour):
    if neighbour:
        files.put(neighbour, "")
        files.put("site/index.html", PAGE)
    else:
        await files("write", path="site/index.html", content=PAGE)
    assert await files("read", path="site/index.html") == PAGE
    await files("edit", path="site/index.html", old_text='"big"', new_text='"small"')
    assert (files.root / "site/index.html").read_text() == PAGE.replace("big", "small")
    assert "<h1" not in await files("read", path="site/index.html", source=False)


@pytest.mark.parametrize(("name", "content"), [("a.html", PAGE), ("a.docx", docx("Hi")), ("a.eml", mail("Hi", {}))])
async def test_a_converted_document_is_kept_when_it_is_replaced(files, name, content):
    files.put(name, content)
    await files("read", path=name)
    assert "This overwrote" in await files("write", path=name, content="new")


@pytest.mark.parametrize("content", [text_pdf("Total"), docx("Total"), b"{\\rtf1 Total}"], ids=["pdf", "docx", "rtf"])
async def test_no_edit_or_append_damages_a_document(files, content):
    files.put("a.txt", content)
    assert "Total" in await files("read", path="a.txt")
    with pytest.raises(ToolError, match="would damage"):
        await files("edit", path="a.txt", old_text="Total", new_text="Sum")
    with pytest.raises(ToolError, match="would damage"):
        await files("write", path="a.txt", content="more", append=True)
    assert (files.root / "a.txt").read_bytes() == content


async def test_a_named_encoding_replaces_the_guess_in_reads_and_edits(files):
    files.put("a.csv", "£3\n".encode("mac_roman"))
    assert await files("read", path="a.csv", encoding="mac_roman") == "£3\n"
    await files("edit", path="a.csv", old_text="£3", new_text="£4", encoding="mac_roman")
    await files("write", path="a.csv", content="Muñoz\n", append=True, encoding="mac_roman")
    assert (files.root / "a.csv").read_bytes() == "£4\nMuñoz\n".encode("mac_roman")


async def test_a_named_encoding_never_mixes_into_a_unicode_file(files):
    files.put("a.csv", "Größe\n")
    await files("write", path="a.csv", content="Muñoz\n", append=True, encoding="cp1252")
    assert (files.root / "a.csv").read_text() == "Größe\nMuñoz\n"


async def test_a_search_looks_into_documents_and_names_what_it_could_not_read(files):
    files.put("a.docx", docx("Order 17"))
    files.put("b.eml", mail("See the file.", {"b.pdf": text_pdf("Order 18")}))
    files.put("broken.pdf", b"%PDF-1.4\n")
    files.put("photo.png", image())
    *hits, unread, in_part = (await files("search", pattern=r"order \d+")).splitlines()
    assert [re.sub(r":\d+:", "", hit) for hit in hits] == ["a.docx Order 17", "b.eml Order 18"]
    assert "broken.pdf" in unread and "photo.png" in in_part


async def test_a_secret_stays_redacted_where_markdown_would_escape_it(files):
    files.harness.secrets.declare("KEY", "_one*two*[three]_")
    files.put("a.docx", docx("The key is _one*two*[three]_ now"))
    for result in (await files("read", path="a.docx"), await files("search", pattern="three")):
        assert "[secret KEY]" in result and "three" not in result


async def test_text_under_the_name_of_an_office_file_is_said_not_to_open(files):
    assert "will not open as .xlsx" in await files("write", path="ledger.xlsx", content="a,b")


async def test_a_page_with_a_secret_is_not_shown_as_a_picture(files):
    files.put("a.pdf", text_pdf("Key hunter2-hunter2", "Harmless"))
    for page in ("1", "2"):
        await files("read", path="a.pdf", pages=page)
    assert [name for name, _, _ in files.harness.attached] == ["a.pdf, page 2"]
