import asyncio
import io
import zipfile

import pytest
from PIL import Image

from wakeful.triggers.files import scans
from wakeful.triggers.files.config import WatchTrigger
from wakeful.triggers.files.patterns import Scope
from wakeful.triggers.files.unfinished import looks_unfinished


def sample(ending):
    file = io.BytesIO()
    if ending == "docx":
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("word/document.xml", "<w/>" * 500)
    else:
        options = {"compression": "tiff_lzw"} if ending == "tiff" else {}
        Image.linear_gradient("L").save(file, ending, **options)
    return file.getvalue()


def unfinished(folder, name, content):
    (folder / name).write_bytes(content)
    with (folder / name).open("rb") as file:
        return looks_unfinished(file.fileno(), name, len(content))


@pytest.mark.parametrize("ending", ["pdf", "docx", "jpeg", "png", "gif", "tiff", "webp"])
def test_half_a_file_is_told_from_a_whole_one(tmp_path, ending):
    whole = sample(ending)
    assert not unfinished(tmp_path, f"a.{ending}", whole)
    assert not unfinished(tmp_path, f"a.{ending}", whole + bytes(500))
    assert unfinished(tmp_path, f"a.{ending}", whole[: len(whole) // 2])


@pytest.mark.parametrize("name", ["scan.PDF", "a.docx", "a.xlsx", "a.jpg", "a.webp", "a.heic", "a.csv"])
def test_a_document_with_nothing_in_it_is_unfinished(tmp_path, name):
    assert unfinished(tmp_path, name, b"") and unfinished(tmp_path, name, bytes(5000))


def test_a_signal_and_a_text_wait_for_nothing(tmp_path):
    for name, content in [
        ("export.done", b""),
        ("go", b""),
        ("a.txt", b""),
        ("a.csv", b"a,b\n1,"),
        ("a.pdf", b"words"),
    ]:
        assert not unfinished(tmp_path, name, content)


async def test_a_scan_that_is_finished_later_fires_once_and_a_broken_one_fires_too(rig, monkeypatch):
    monkeypatch.setattr(scans, "OPEN_FILE_SETTLE", 1.5)
    await rig.start(rig.agent({"watch": "inbox/*.pdf", "settle": "50ms"}))
    inbox, whole = rig.folder / "work/a/inbox", sample("pdf")
    inbox.mkdir(parents=True, exist_ok=True)
    (inbox / "broken.pdf").write_bytes(whole[:500])
    for content in (b"", whole[:500], whole):
        (inbox / "scan.pdf").write_bytes(content)
        await asyncio.sleep(0.2)
    fired = {(event.data["path"], bytes(event.content)) for event in await rig.until_events(2)}
    assert fired == {("inbox/scan.pdf", whole), ("inbox/broken.pdf", whole[:500])}


@pytest.mark.parametrize("folder", ["@eaDir", "#recycle", "$Recycle.Bin", "__MACOSX", "lost+found", "x/@Recycle/y"])
def test_a_system_folder_is_watched_only_by_name(tmp_path, folder):
    for path in (f"inbox/{folder}/a.pdf", "inbox/@home/a.pdf"):
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).touch()

    def found(glob):
        scope = Scope(tmp_path, WatchTrigger(watch=[glob]))
        files = sorted(map(scope.shown, scans.scan(scope).files))
        assert scope.wants_file(f"{tmp_path}/inbox/{folder}/a.pdf") == (f"inbox/{folder}/a.pdf" in files)
        return files

    assert found("inbox") == found("inbox/**/*.pdf") == ["inbox/@home/a.pdf"]
    assert found(f"inbox/{folder}/*") == found(f"**/{folder}/*") == [f"inbox/{folder}/a.pdf"]
