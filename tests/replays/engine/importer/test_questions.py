from pathlib import Path

import pytest

from replays.engine.settings import SettingsFile
from tests.replays.engine.importer.workspace import chat, everything, scene_in

SHOP = chat("Buy", ("get_price", {}, "2"), ("stock", {}, "9"), ("total", {}, "4"), ("pay", {}, "ok"), "Done.")


def effects(scene):
    return {tool.name: tool.effect for tool in scene.tools}


def test_questions_are_printed_with_their_defaults(here):
    out = here.run("import", "--offline", here.file(SHOP)).out
    for default in ("mcp=none", "pure=none", "simulate_writes=all", "writes=pay,stock,total"):
        assert f"default: tools.{default}\n" in out
    assert not Path("replayproof.yaml").exists()


def test_answers_are_remembered_and_reach_old_scenes_only_by_force(here):
    here.imports([SHOP])
    answers = ["tools.writes=pay", "tools.pure=total", "tools.mcp=stock, pay", "tools.simulate_writes=none"]
    report = here.imports([SHOP], *(f"--answer={answer}" for answer in answers))
    assert effects(here.scene)["stock"] == "write"
    assert ["--force" in report["warnings"][0], "leaves them out: stock." in report["warnings"][1]] == [
        True,
        True,
    ]
    report = here.imports([SHOP], "--force")
    assert effects(here.scene) == {"get_price": "read", "pay": "write", "stock": "read", "total": "pure"}
    assert [(q["value"], q["answered"]) for q in report["questions"]] == [
        (["pay", "stock"], True),
        (["total"], True),
        ([], True),
        (["pay"], True),
    ]


def test_a_tool_that_appears_after_the_answer_is_still_a_write(here):
    here.imports([SHOP], "--answer", "tools.writes=pay")
    report = here.imports([chat("Undo", ("refund", {}, "ok"), "Done.")])
    listed = effects(scene_in(Path(report["scenes"][0]["path"])))
    assert (listed["refund"], listed["stock"], report["questions"][-1]["answered"]) == (
        "write",
        "read",
        False,
    )


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_the_rest_of_the_settings_is_unharmed(here, ending):
    before = "# Ours\nagent:\n    command:   'python a.py'   # fast\n    args:\n    - no\n\n".replace(
        "\n", ending
    )
    after = "\n# Last\ntrials: 0x10\n".replace("\n", ending)
    path = Path("replayproof.yaml")
    path.write_bytes(
        f"{before}tools:{ending}  twin: {{pay: chat.postMessage}}  # ours{ending}{after}".encode()
    )
    here.imports([SHOP], "--answer", "tools.pure=total")
    text = path.read_bytes().decode()
    assert (text.startswith(before), text.endswith(after), "# ours" in text) == (True, True, True)
    tools = SettingsFile(Path()).tools
    assert (tools.pure, tools.twin["pay"].method) == (["total"], "chat.postMessage")


def test_a_slip_in_the_settings_is_pointed_out(here):
    Path("replayproof.yaml").write_text("tools:\n  pur: [total]\n  mcp: [stok]\n")
    first, second = here.imports([SHOP])["warnings"]
    assert ("Did you mean pure?" in first, "Did you mean stock?" in second) == (True, True)
    Path("replayproof.yaml").write_text("tools:\n  pure: total\n")
    assert here.refuses([SHOP])["message"] == "replayproof.yaml:2: tools.pure: must be a list."


@pytest.mark.parametrize(
    ("answers", "cause"),
    [
        (["tools.pur=total"], "Did you mean tools.pure?"),
        (["tools.pure=totl"], "Did you mean total?"),
        (["tools.pure"], "Write tools.pure=A,B"),
        (["tools.pure=pay", "tools.writes=pay"], "pay is in both"),
    ],
)
def test_a_bad_answer_writes_nothing(here, answers, cause):
    error = here.refuses([SHOP], *(f"--answer={answer}" for answer in answers))
    assert (error["code"], cause in error["message"], everything()) == ("invalid_answer", True, {})
