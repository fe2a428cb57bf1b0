"""Spells out the values of a PDF form, which are no part of a page's text."""

from collections.abc import Iterator
from xml.etree import ElementTree

from liteparse.types import FormField, ParsedPage, ParseResult, TextItem

_TICKED_KINDS = ("checkbox", "radio")
_MAX_LABEL_DISTANCE = 250
_MAX_LABEL_LENGTH = 80


def field_lines(page: ParsedPage) -> Iterator[str]:
    fields = [field for field in page.form_fields or () if "button" not in field.type]
    fields.sort(key=lambda field: (round(field.rect.y / 4), field.rect.x) if field.rect else (0, 0))
    for field in fields:
        name = field.name or field.id
        # Many forms name their fields like "f1_07[0]", so the words next to a field are given too.
        label = " ".join((field.alternate_name or _label(field, page.text_items)).split()).rstrip(":")
        name += f" ({label})" if label and label.casefold() != name.casefold() else ""
        if field.type in _TICKED_KINDS:
            choice = field.export_value or field.value
            is_choice = field.checked and (field.control_count or 1) > 1 and choice
            value = f"ticked, {choice}" if is_choice else "ticked" if field.checked else "not ticked"
        else:
            value = ", ".join(field.selected_options) or field.value or "(empty)"
        yield f"[Form field {name}: {' / '.join(value.splitlines())}]"


def _label(field: FormField, items: list[TextItem]) -> str:
    """Return the text nearest to a field on its line: after a box to tick, and before any other field."""
    if not (box := field.rect):
        return ""
    beside = [item for item in items if box.y <= item.y + item.height / 2 <= box.y + box.height]
    beside = [item for item in beside if any(map(str.isalpha, item.text))]
    before = [(box.x - item.x - item.width, item.text) for item in beside if item.x < box.x]
    after = [(item.x - box.x - box.width, item.text) for item in beside if item.x > box.x]
    distance, text = min(before + after if field.type in _TICKED_KINDS else before, default=(0, ""))
    return text[:_MAX_LABEL_LENGTH] if distance < _MAX_LABEL_DISTANCE else ""


def xfa_lines(parsed: ParseResult) -> Iterator[str]:
    """Yield the values of an XFA form, whose only page may just ask for another viewer."""
    for packet in parsed.xfa_packets or ():
        if packet.name == "datasets" and packet.content:
            try:
                values = ElementTree.fromstring(packet.content.strip())
            except ElementTree.ParseError:
                yield "[The values of the XFA form are damaged.]"
                continue
            for element in values.iter():
                if value := " ".join((element.text or "").split()):
                    yield f"[XFA form field {element.tag.rpartition('}')[2]}: {value}]"
