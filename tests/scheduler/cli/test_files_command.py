import pytest

from support.run_states import hand_in
from wakeful.scheduler.home.settings import open_store, read_settings

FILES = {"ledger.csv": b"a,b\r\n", "Übersicht.bin": bytes(range(256)) * 5}


@pytest.fixture
async def run_id(home, wakeful):
    store = open_store(home.path, read_settings(home.path)[0])
    yield await store.write(hand_in, FILES)
    await store.close()


async def test_files_are_listed_and_saved(wakeful, run_id, tmp_path):
    assert [file["size"] for file in await wakeful.json("files", run_id[:6])] == [5, 1280]
    assert "1.28 kB" in await wakeful.text("files", run_id)
    assert "ledger.csv (5 bytes)" in await wakeful.text("show", run_id)
    assert "it has ledger.csv" in await wakeful.error("files", run_id, "../other")
    folder = tmp_path / "new/folder"
    [saved] = await wakeful.json("files", run_id, "ledger.csv", "--save", folder)
    assert [str(file) for file in folder.iterdir()] == [saved["saved_as"]]
    await wakeful("files", run_id, "--save", folder)
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == FILES


async def test_nothing_is_replaced_unasked_and_no_link_is_followed(wakeful, run_id, tmp_path):
    (folder := tmp_path / "folder").mkdir()
    (elsewhere := tmp_path / "elsewhere").write_text("mine")
    (folder / "Übersicht.bin").symlink_to(elsewhere)
    assert "--force" in await wakeful.error("files", run_id, "--save", folder, code=1)
    assert len(list(folder.iterdir())) == 1
    await wakeful("files", run_id, "--save", folder, "--force")
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == FILES
    assert elsewhere.read_text() == "mine"


async def test_files_come_back_from_a_backup(home, wakeful, run_id, tmp_path):
    await wakeful("backup", tmp_path / "backup.db")
    home.path = tmp_path / "other"
    home.database_url = None
    home.settings()
    await wakeful("restore", tmp_path / "backup.db")
    await wakeful("files", run_id, "--save", tmp_path / "saved")
    assert {file.name: file.read_bytes() for file in (tmp_path / "saved").iterdir()} == FILES
