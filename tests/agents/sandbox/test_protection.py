from wakeful.agents.sandbox.helper.protection import Protection


def test_every_alternative_is_protected_also_through_a_link(tmp_path):
    (tmp_path / "pipelines").mkdir()
    (tmp_path / "ci").symlink_to("pipelines")
    protection = Protection(str(tmp_path), ["{docs, ci}/*.{yml, yaml}"])
    for name in ("docs/a.yml", "ci/a.yaml", "pipelines/a.yaml"):
        assert protection.covers(str(tmp_path / name))
    assert not protection.covers(str(tmp_path / "pipelines/a.json"))
    assert protection.must_stay(str(tmp_path / "ci"))
