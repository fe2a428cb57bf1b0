"""Checks the reader on clones of public collections: `python -m benchmarks.documents.public CHECK FOLDER ...`."""

import argparse
import re
import statistics
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from pypdf import PdfReader
from selectolax.lexbor import LexborHTMLParser

from wakeful.agents.documents.reader import read_document
from wakeful.agents.documents.types import DocumentError, Options

Scores = Iterator[tuple[Path, float, str]]
"""Each file with a score from 0 to 1, and a remark."""
OFFICE = re.compile(r"\.(docx?|pptx?|xls[xmb]?|od[tsp]|rtf|epub|eml|msg|zip|heic|tiff|bmp)")
ALL = 10**9


def encodings(folder: Path) -> Scores:
    """Texts of Ousret/char-dataset that come out exactly as their folder's encoding gives them."""
    for file in sorted(folder.glob("[!.]*/*")):
        data = file.read_bytes()
        if file.parent.name == "None":
            continue
        expected = re.sub(r"\r\n?", "\n", data.decode(file.parent.name, "replace").removeprefix("\ufeff"))
        try:
            document = read_document(data, file.name, media_type="text/plain")
            yield file, document.text(ALL) == expected, document.encoding
        except DocumentError as error:
            yield file, 0, str(error)


def pdfs(folder: Path) -> Scores:
    """The share of the words and form values that pypdf finds, in the PDFs that it can read."""
    for file in sorted(folder.rglob("*.pdf")):
        try:
            reference = PdfReader(file)
            words = set(_words(" ".join(page.extract_text() for page in reference.pages)))
            values = [value for value in (reference.get_form_text_fields() or {}).values() if value]
        except Exception as error:
            print(f"  skipped {file}: {error}")
            continue
        try:
            document = read_document(file.read_bytes(), file.name)
        except DocumentError as error:
            yield file, 0, str(error)
            continue
        text = document.text(ALL)
        # The two libraries put spaces in different places.
        letters = "".join(_words(text))
        share = statistics.mean(word in letters for word in words) if words else 1
        missing = [value for value in values if value not in text]
        yield file, 0 if missing else share, f"missing values: {missing}" if missing else ""


def articles(folder: Path) -> Scores:
    """The share of the word triples in an article's first 12,000 characters that the page's first 16,000 have."""
    for file in sorted(folder.rglob("source.html")):
        article = LexborHTMLParser(file.with_name("expected.html").read_text()).text(separator=" ")
        expected = _triples(" ".join(article.split())[:12_000])
        page = read_document(file.read_bytes(), file.name, url="http://fakehost/test/page.html").text(16_000)
        found = _triples(re.sub(r"\]\([^)]*\)", "]", page))  # Links take their room, but do not break up a sentence.
        yield file, len(expected & found) / len(expected) if expected else 1, ""


def office(folder: Path) -> Scores:
    """Office files, mails, archives and photos that open, or are refused for their password."""
    for file in sorted(file for file in folder.rglob("*") if OFFICE.fullmatch(file.suffix.lower())):
        try:
            read_document(file.read_bytes(), file.name, options=Options(whole=True))
            read_document(file.read_bytes(), file.name)
            yield file, 1, ""
        except DocumentError as error:
            yield file, "password" in str(error), str(error)


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).casefold())


def _triples(text: str) -> set[tuple[str, ...]]:
    words = _words(text)
    return set(zip(words, words[1:], words[2:], strict=False))


def main() -> None:
    checks = {check.__name__: check for check in (encodings, pdfs, articles, office)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.documents.public")
    parser.add_argument("check", choices=checks)
    parser.add_argument("folders", nargs="+", type=Path)
    options = parser.parse_args()
    print((check := checks[options.check]).__doc__)
    scores = [scored for folder in options.folders for scored in check(folder)]
    for file, score, remark in scores:
        if score < 0.8:
            print(f"  {score:4.0%} {file} {remark}")
    mean, good = statistics.fmean(score for _, score, _ in scores), sum(score >= 0.8 for _, score, _ in scores)
    print(f"{len(scores)} files: {mean:.1%} on average, and {good} at 80% or more")


if __name__ == "__main__":
    main()
