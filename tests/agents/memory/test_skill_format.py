import pytest

from wakeful.agents.memory.skills import read_skill, skill_problem


@pytest.mark.parametrize(
    ("head", "description"),
    [
        ("---\nname: x\ndescription: Sorts mail. Use when: full\nlicense: MIT\n---\n", "Sorts mail. Use when: full"),
        ("---\ndescription: Sorts mail.\n  Use when: full\nname: x\n---\n", "Sorts mail. Use when: full"),
        ("---\ndescription: Sorts mail\nand spam\n---\n", "Sorts mail and spam"),
        ("---\ndescription: `mutt` sorts mail\n---\n", "`mutt` sorts mail"),
        ('---\ndescription: "Sorts "new" mail"\n---\n', 'Sorts "new" mail'),
        ('---\ndescription: "Sorts C:\\Users\\mail"\n---\n', "Sorts C:\\Users\\mail"),
        ("---\ndescription: [beta] Sorts mail\n---\n", "[beta] Sorts mail"),
        ("---\ndescription: >-\n  Sorts\n  mail\nargument-hint: [a] [b]\n---\n", "Sorts mail"),
        ("---\nname:x\ndescription:Sorts mail\n---\n", "Sorts mail"),
        ("---\nmetadata:\n\tdescription: Sorts mail\n\tversion: 1\n---\n", "Sorts mail"),
        ("---\nname: x\nsummary: Sorts mail\n---\n", "Sorts mail"),
        ('+++\nname = "x"\ndescription = "Sorts mail"\n+++\n', "Sorts mail"),
        ("---\nname: x\ndescription: Sorts mail\n\n", "Sorts mail"),
        ("<!-- MIT -->\n---\nname: x\ndescription: Sorts mail\n---\n", "Sorts mail"),
        ("\ufeff---\r\ndescription: Use when: full\r\n---\r\n", "Use when: full"),
        ("# Mail\n\n[![CI](ci.svg)](ci)\n\n## About\nSorts\nmail.\n\n", "Mail: Sorts mail."),
        ("---\nname: x\ndescription:\n---\n", "Do it."),
        ("", "Do it."),
    ],
)
def test_a_skill_loads_as_it_was_published(tmp_path, head, description):
    (tmp_path / "SKILL.md").write_bytes(f"{head}Do it.\n".encode())
    found, body = read_skill(tmp_path / "SKILL.md")
    assert found == description and body.endswith("Do it.")


def test_a_missing_or_empty_skill_is_a_problem(tmp_path):
    assert "is missing" in skill_problem(tmp_path, "x").cause
    (tmp_path / "skills/x").mkdir(parents=True)
    (tmp_path / "skills/x/SKILL.md").write_text("---\nname: x\n---\n")
    assert "needs a `description`" in skill_problem(tmp_path, "x").cause
