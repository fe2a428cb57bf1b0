"""PDFs, scans and photos."""

import io
import struct
import sys
import zlib

import pytest
from PIL import Image
from pypdf import PdfReader, PdfWriter
from pypdf.annotations import Text
from pypdf.generic import ArrayObject, DictionaryObject, NameObject, RectangleObject, TextStringObject

from support.document_samples import notes, read, text
from support.office_files import image, scan, text_pdf
from wakeful.agents.documents.formats import image as image_format
from wakeful.agents.documents.formats import pdf as pdf_format
from wakeful.agents.documents.formats.base import Job
from wakeful.agents.documents.sniffing import Label
from wakeful.agents.documents.types import DocumentError, Options


def changed(pdf, change):
    writer, file = PdfWriter(clone_from=io.BytesIO(pdf)), io.BytesIO()
    change(writer)
    writer.write(file)
    return file.getvalue()


def shown(data, **options):
    (picture,) = read(data, **options).pictures
    return Image.open(io.BytesIO(picture.content))


def saved(picture, kind, **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def test_a_pdf_gives_its_pages_whatever_its_name():
    document = read(b"\n" + text_pdf(*(f"Total {n}" for n in range(1, 121))), "invoice.txt")
    assert (document.kind, document.pages, document.notes, document.pictures) == ("pdf", 120, (), ())
    assert document.text(10**6) == "".join(f"[Page {n}]\nTotal {n}\n" for n in range(1, 121))


def test_a_table_that_is_drawn_by_column_comes_by_row():
    lines = text(text_pdf("Chair) Tj 0 -20 Td (Desk) Tj 200 20 Td (12.50) Tj 0 -20 Td (80.00")).split("\n")
    assert [line.split() for line in lines[1:] if line] == [["Chair", "12.50"], ["Desk", "80.00"]]


def test_form_values_comments_and_attachments():
    def fill(writer):
        def field(name, kind, box, **entries):
            entries |= {"Subtype": NameObject("/Widget"), "FT": NameObject(kind), "T": TextStringObject(name)}
            entries["Rect"] = RectangleObject(box)
            widget = DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})
            return writer.add_annotation(0, widget).indirect_reference

        yes = NameObject("/Yes")
        looks = DictionaryObject({NameObject("/N"): DictionaryObject({yes: DictionaryObject()})})
        fields = [
            field("f1", "/Tx", (120, 695, 300, 712), V=TextStringObject("Muñoz")),
            field("agreed", "/Btn", (50, 600, 60, 610), V=yes, AS=yes, AP=looks),
            field("urgent", "/Btn", (50, 500, 60, 510), AS=NameObject("/Off"), AP=looks),
        ]
        writer.root_object[NameObject("/AcroForm")] = DictionaryObject({NameObject("/Fields"): ArrayObject(fields)})
        writer.add_annotation(0, Text(rect=(9, 9, 20, 20), text="Paid twice"))
        writer.add_attachment("factur-x.xml", b"<total>5</total>")

    pdf = changed(text_pdf("Surname:"), fill)
    assert text(pdf).split("\n")[2:6] == [
        "[Form field f1 (Surname): Muñoz]",
        "[Form field agreed: ticked]",
        "[Form field urgent: not ticked]",
        "[Comment: Paid twice]",
    ]
    assert 'part="factur-x.xml"' in notes(pdf)
    assert text(pdf, part="factur-x.xml") == "<total>5</total>"


def test_only_a_password_that_is_needed_to_open_a_pdf_stops_it():
    assert "Total" in text(changed(text_pdf("Total"), lambda writer: writer.encrypt("", "owner")))
    with pytest.raises(DocumentError, match="password"):
        read(changed(text_pdf("Total"), lambda writer: writer.encrypt("user")))
    with pytest.raises(DocumentError, match="damaged"):
        read(text_pdf("Total")[:60])


def test_the_first_pages_of_a_scan_are_shown_and_the_rest_are_named():
    pdf = scan(7)
    assert [picture.name for picture in read(pdf, "s.pdf").pictures] == [f"s.pdf, page {n}" for n in range(1, 6)]
    assert 'pages="6-7"' in notes(pdf)
    assert [picture.name for picture in read(pdf, "s.pdf", pages="6-99").pictures] == ["s.pdf, page 6", "s.pdf, page 7"]
    assert read(pdf, pictures=False).pictures == ()


@pytest.mark.parametrize(("pages", "error"), [("3", "last page is 2"), ("0", "not valid"), ("2-1", "not valid")])
def test_bad_pages_are_refused(pages, error):
    with pytest.raises(DocumentError, match=error):
        read(text_pdf("a", "b"), pages=pages)


def test_pages_that_there_was_no_time_for_are_named():
    job = Job(text_pdf(*["a"] * 60), Label(), Options())
    job.allowance.deadline = 0
    assert 'pages="51-60"' in pdf_format.convert(job).notes[0]


def test_a_photo_is_upright_scaled_and_without_exif():
    photo, exif = Image.new("RGB", (3200, 1600), "blue"), Image.Exif()
    photo.paste("red", (0, 0, 1600, 1600))
    exif.update({0x112: 6, 0x10F: "CameraMaker"})
    data = saved(photo, "JPEG", exif=exif, comment="CameraMaker")
    assert shown(data).size == (784, 1568)
    assert shown(data).getpixel((700, 10))[0] > 200
    assert b"CameraMaker" not in read(data).pictures[0].content


@pytest.mark.parametrize("kind", ["TIFF", "BMP", "WEBP", "GIF", "PNG"])
def test_other_images_become_what_providers_take(kind):
    picture = shown(image(kind, colour="red"))
    assert (picture.format, picture.size) == ("PNG", (40, 20))
    assert picture.getpixel((5, 5))[0] > 240


@pytest.mark.parametrize("ink", ["black", "white"])
def test_ink_on_a_transparent_ground_stays_visible(ink):
    drawing = Image.new("RGBA", (20, 20), (0, 0, 0, 0))
    drawing.paste(ink, (0, 0, 10, 20))
    grey = shown(saved(drawing, "PNG")).convert("L")
    assert abs(grey.getpixel((2, 2)) - grey.getpixel((17, 2))) > 100


def test_sixteen_bit_greys_are_not_clipped():
    scanned = Image.new("I;16", (20, 20), 60_000)
    scanned.putpixel((0, 0), 15_000)
    assert shown(saved(scanned, "TIFF")).getpixel((0, 0)) < 80


def test_each_page_of_a_fax_can_be_seen():
    fax = image("TIFF", save_all=True, append_images=[Image.new("L", (30, 30 + n)) for n in range(6)])
    assert len(read(fax).pictures) == 5
    assert 'pages="6"' in notes(fax)
    assert shown(fax, pages="7").size == (30, 35)


def test_too_many_pixels_are_refused_from_the_header():
    png = image()
    header = b"IHDR" + struct.pack(">II", 20_000, 20_000) + png[24:29]
    with pytest.raises(DocumentError, match="20,000 x 20,000 pixels"):
        read(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])


def test_heic_is_read_with_its_extra_and_explained_without(monkeypatch):
    import pillow_heif

    pillow_heif.from_pillow(Image.new("RGB", (64, 32))).save(file := io.BytesIO())
    assert shown(file.getvalue()).size == (64, 32)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(DocumentError, match="extra `heic`"):
        image_format.convert(Job(file.getvalue(), Label(), Options()))


def test_a_picture_beside_text_is_named_and_a_blank_page_is_not():
    words = ") Tj 0 -14 Td (".join(["Some words on a line"] * 20)

    def add_picture(writer):
        writer.pages[1].merge_transformed_page(PdfReader(io.BytesIO(scan(1))).pages[0], (4, 0, 0, 3, 0, 0))

    document = read(changed(text_pdf("", words), add_picture))
    assert document.pictures == ()
    assert document.notes == ('These pages have pictures beside their text: 2. See one with pages="2".',)
