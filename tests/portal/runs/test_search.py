from portal.runs import tasks
from portal.runs.search import run_terms
from portal.traces.build import build_run
from tests.portal.traces.spans import run_id, stored, tool, turn
from tests.support.team import work


def hits(team, words):
    return sorted(int(run["run_id"], 16) for run in team.api.read("/runs", q=words)["runs"])


def test_both_databases_give_these_hits(team):
    team.record(
        *turn(1, "My VPN drops, and it's NOT the café's Wi-Fi", "Restart it 🙂"),
        *turn(2, "我的打印机坏了VPN", "请重启。"),
        *turn(3, "Пароль сброшен? मेरा काम", "Done.", history=[("Earlier printer talk", "Yes.")]),
        *turn(4, "कम", "Straße"),
        tool(3, "lookup_user", {"email": "ana@example.com"}, {"ticket": "INC-4711"}, trace=3, parent=1),
    )
    work()
    for words, expected in {
        "vpn": [1, 2],
        "ＶＰＮ drop": [1],
        "vpn password": [],
        "CAFÉ": [1],
        "🙂": [1],
        "打印机": [2],
        "机": [2],
        "了": [2],
        "印打": [],
        "пароль": [3],
        "काम": [3],
        "कम": [4],
        "किम": [],
        "strasse": [4],
        "ana@example.com inc-4711": [3],
        "lookup_user": [3],
        "printer": [],
        run_id(2): [2],
        '"vpn': [1, 2],
        "vpn NOT drops": [1],
        "vpn OR done": [],
        "it's (wi-fi*) & !vpn:* \\": [1],
        "\"'*": [],
    }.items():
        assert hits(team, words) == expected, words


def test_a_search_says_how_many_runs_it_does_not_cover_yet(team):
    team.record(*turn(1))
    assert team.api.read("/runs", q="yes")["unindexed_runs"] == 1
    work()
    assert team.api.read("/runs", q="yes")["unindexed_runs"] == 0


def test_a_span_that_arrives_during_indexing_is_found(team, monkeypatch):
    def terms_then_late_span(run, real=tasks.run_terms):
        team.record(tool(3, "latecomer", parent=1))
        return real(run)

    team.record(*turn(1))
    work()
    team.record(tool(4, "second", parent=1))
    monkeypatch.setattr(tasks, "run_terms", terms_then_late_span)
    work()
    assert hits(team, "yes second latecomer") == [1]


def test_a_run_with_a_vast_vocabulary_is_still_indexed(team):
    results = [" ".join(f"{part}x{word:x}" for word in range(20_000)) for part in range(8)]
    team.record(*turn(1), *(tool(3 + at, "dump", output=text, parent=1) for at, text in enumerate(results)))
    work()
    assert hits(team, "yes 0x1f") == [1]


def test_ascii_text_has_the_same_terms_beside_other_text():
    text = " ".join(f"Ab{chr(code)}9c" for code in range(1, 128)) + " " + "x" * 50
    plain, mixed = (run_terms(build_run(run_id(), stored(*turn(1, text + end, "")))) for end in ("", " …"))
    assert plain == mixed
    assert {"ab", "9c", "abz9c", "x" * 40} <= set(plain.split())
