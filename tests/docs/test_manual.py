"""The manual names only commands, flags and pages that exist."""

import re
import shlex

from tests.cli.test_commands import COMMANDS
from tests.portal.traces.expectations import ROOT

README = ROOT / "README.md"
DOCS = ROOT / "docs"
MANUAL = sorted(DOCS.rglob("*.md"))
PAGES = [README, ROOT / "CHANGELOG.md", *MANUAL, ROOT / "examples" / "helpdesk" / "README.md"]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.M | re.S)


def command_lines(page):
    text = page.read_text()
    shell = "".join(block for language, block in FENCED.findall(text) if language == "sh")
    yield from re.findall(r"^(?:\w+=\S+ )*replayproof (.+)", shell.replace("\\\n", " "), re.M)
    yield from re.findall(r"`replayproof ([a-z][^`]*)`", FENCED.sub("", text))


def faults_of(line):
    words = shlex.split(line, comments=True)
    name = next((name for size in (3, 2, 1) if (name := " ".join(words[:size])) in COMMANDS), None)
    if not name:
        is_group = any(known.startswith(f"{line} ") for known in COMMANDS)
        return [] if is_group else ["no such command"]
    flags = {flag for each in COMMANDS[name].params for flag in (*each.opts, *each.secondary_opts)}
    return [word for word in words if word.startswith("--") and word not in {*flags, "--help"}]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", FENCED.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_each_command_and_flag_exists():
    lines = [(page.name, line) for page in PAGES for line in command_lines(page)]
    assert ("README.md", "serve") in lines
    assert [(*each, faults) for each in lines if (faults := faults_of(each[1]))] == []


def test_a_wrong_command_or_flag_would_be_noticed():
    assert faults_of("evals resluts") == ["no such command"]
    assert faults_of("evals results --scroe failed  # --why") == ["--scroe"]


def test_each_link_leads_to_a_file_and_a_heading():
    broken, links = [], 0
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target, links = page.parent / path if path else page, links + 1
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, path, anchor))
    assert (links > 100, broken) == (True, [])


def test_the_readme_lists_every_page():
    assert [page.name for page in MANUAL if f"({page.relative_to(ROOT)})" not in README.read_text()] == []


def test_each_path_that_the_architecture_names_exists():
    paths = re.findall(r"`((?:[\w.]+/)+[\w.]*)`", (DOCS / "architecture.md").read_text())
    assert (len(paths) > 30, [path for path in paths if not (ROOT / path).exists()]) == (True, [])
