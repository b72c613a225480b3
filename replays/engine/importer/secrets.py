"""Find secrets, replace each one however it is escaped, and withhold the traces that hold one."""

import json
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus

from google.protobuf.message import Message
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

from evals.scoring.patterns import MARK
from evals.scoring.text import first_few
from evals.scoring.tool_calls.identifiers import leaves
from portal.traces.build import EXCERPT_CHARACTERS
from portal.traces.fragments import Fragment, split_by_trace
from portal.traces.spool import GatheredRuns
from portal.traces.values import structured
from replayproof.common.refusals import Refusal
from replays.engine.files import read_lines
from replays.engine.importer.conversations import load_conversation, runs_by_conversation
from replays.engine.scenes.folders import OBSERVATIONS, PRODUCTION, TOOLS
from replays.engine.scenes.production import ToolsFile
from replays.engine.settings import SETTINGS_FILE, SettingsFile

SHORTEST = 6
UPLOAD_SECRETS = f"`upload_secrets: true` in {SETTINGS_FILE}"

# This kind is recognised only by the name before it, so its value may be an ordinary word.
_BY_NAME = "a password or key"
_IN_ADDRESS = "a password in an address"
_NAMES = (
    r"password|passwd|passphrase|secret|(?:api|access|secret|private)[ _-]?key"
    r"|(?:access|auth|api|bot|refresh|session)[ _-]?token|(?-i:_TOKEN)"
)
_SECRET_KEY = re.compile(rf"(?i)(?:{_NAMES}|^token|^authorization|^cookie)$")
# In JSON text a token may follow the letter of an escape such as \n.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"
_TOKENS = (
    r"(?:AKIA|ASIA)[A-Z0-9]{16}",
    r"(?:sk-|[sr]k_live_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|xapp-|hf_|rp_|AIza)"
    r"(?=[\w-]{0,200}(?:[0-9A-Z]|[a-z]{16}))[\w-]{16,}",
    r"eyJ[\w-]{8,2000}+\.[\w-]{8,}+\.[\w-]{8,}",
    r"hooks\.slack\.com/services/[\w/]{20,}",
)
_NAMED = rf"""(?i)(?:{_NAMES})[\\"'*]{{0,3}}(?: ?[:=]| is:?) ?[\\"'`*]{{0,3}}"""
_PATTERNS = {
    "a private key": r"(-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----"
    r"[\w\s+/=\\:,]*+(?:-----END [A-Z ]{0,30}-----)?)",
    "an API key or token": rf"{_START}({'|'.join(_TOKENS)})",
    "an authorization header": r"(?:[Bb]earer|Authorization: Basic) "
    r"((?=[\w.~+/-]{0,200}\d)[\w.~+/-]{16,}=*)",
    _IN_ADDRESS: r"://[^\s:/@]{0,200}+:(?![\[<{$*])([^\s/@]{6,200}+)(?<!:password)@",
    _BY_NAME: _NAMED + r"""([^\s"'`\\,;&\x80-\U0010ffff]{6,200})""",
}
# The pattern above stops where a query string or a sentence might go on. The secret might too, so take both.
_WHOLE_VALUE = _NAMED + r"""([^\s"'`\\\u0250-\U0010ffff]{6,200})"""
_COMPILED = [
    (kind, re.compile(pattern, re.ASCII)) for kind, pattern in [*_PATTERNS.items(), (_BY_NAME, _WHOLE_VALUE)]
]
# These are not secrets: a word as in "your password is expired", a date, a link or a template's placeholder.
_HARMLESS = re.compile(
    r"[A-Z]?[a-z]{1,14}(?:[-_ ][a-z]+)*[!?:]*|[A-Z_]+|[\d-]{10}(?:T.*)?|https?://.*|[\[<{*].*|[^\x00-\x7f]+"
    r"|\$[{(].*|\$[A-Z_]+"
)


def find_secrets(value: Any) -> dict[str, str]:
    """Each secret, with a phrase for its kind."""
    found: dict[str, str] = {}
    texts = {
        (path[-1] if path else "", str(leaf)) for path, leaf in leaves(value) if isinstance(leaf, str | int)
    }
    for key, text in sorted(texts):
        for secret, kind in _secrets_in(key, text):
            if kind == _IN_ADDRESS and _HARMLESS.fullmatch(secret):
                # Removing the bare word would spoil every other use of it.
                secret = f":{secret}@"
            if len(secret) >= SHORTEST and (kind != _BY_NAME or not _HARMLESS.fullmatch(secret)):
                found.setdefault(secret, kind)
    return found


def _secrets_in(key: str, text: str) -> Iterator[tuple[str, str]]:
    for kind, pattern in _COMPILED:
        for secret in pattern.findall(text):
            yield secret.rstrip(".,;)*} \n"), kind
    if _SECRET_KEY.search(key):
        yield text.removeprefix("Bearer "), _BY_NAME


def spellings(secret: str) -> set[str]:
    """The secret as it is, inside a URL, and inside JSON text that may itself be inside JSON text."""
    forms = {secret}
    for _ in range(2):
        forms |= {json.dumps(form, ensure_ascii=only)[1:-1] for form in forms for only in (True, False)}
    return forms | {encode(secret, safe="", errors="replace") for encode in (quote, quote_plus)}


class Redaction:
    """A function that replaces the given secrets by a mark, anywhere in a JSON value."""

    def __init__(self, secrets: Collection[str]) -> None:
        self._secrets = {form: secret for secret in sorted(secrets) for form in spellings(secret)}
        self._forms = sorted(self._secrets, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, self._forms)))

    def __call__(self, value: Any) -> Any:
        if not self._forms:
            return value
        if isinstance(value, dict):
            return {self(key): self(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self(item) for item in value]
        if not isinstance(value, str):
            return MARK if isinstance(value, int) and str(value) in self._forms else value
        text = self._pattern.sub(MARK, value)
        return self._without_cut_secret(text) if len(value) == EXCERPT_CHARACTERS else text

    def changes(self, value: Any) -> bool:
        return bool(self._forms) and self(value) != value

    def secrets_in(self, value: Any) -> set[str]:
        texts = {str(leaf) for _, leaf in leaves(value)} if self._forms else ()
        return {self._secrets[form] for text in texts for form in self._pattern.findall(text)}

    def _without_cut_secret(self, excerpt: str) -> str:
        for start in range(len(excerpt) - SHORTEST + 1):
            if any(form.startswith(excerpt[start:]) for form in self._forms):
                return excerpt[:start] + MARK
        return excerpt


def secrets_in_spans(gathered: GatheredRuns) -> dict[str, str]:
    """Search the raw spans, which hold more than a scene does, such as a request's headers."""
    found: dict[str, str] = {}
    for _, fragment in _fragments(gathered):
        found |= find_secrets(_values(fragment))
    return found


def secrets_in_scene(folder: Path) -> dict[str, str]:
    """Search an existing scene, which may hold turns that this input lacks."""
    found: dict[str, str] = {}
    for name in (PRODUCTION, OBSERVATIONS):
        with suppress(Refusal):
            found |= find_secrets([record for _, record in read_lines(folder / name)])
    return found


def refuse_secrets(root: Path, folders: Iterable[Path]) -> None:
    """Refuse to upload these scenes, or their trials, while they hold what looks like a secret."""
    if SettingsFile(root).upload_secrets:
        return
    found = {folder.name: secrets_in_scene(folder) for folder in folders}
    found[TOOLS.name] = find_secrets([asdict(tool) for tool in ToolsFile(root).definitions.values()])
    if holding := [name for name, secrets in found.items() if secrets]:
        kinds = ", ".join(sorted({kind for secrets in found.values() for kind in secrets.values()}))
        raise Refusal(
            "secret_found",
            f"What looks like a secret ({kinds}) is in {first_few(holding, 3)}, so nothing was sent. Import "
            f"their traces again with --redact. If it is no secret, set {UPLOAD_SECRETS}.",
        )


def runs_to_withhold(gathered: GatheredRuns, clean: Redaction) -> list[str]:
    """All runs of each conversation with a secret. A portal would score a partial one as if complete."""
    holding = {run_id for run_id, fragment in _fragments(gathered) if clean.changes(_values(fragment))}
    return [
        run_id
        for run_ids in runs_by_conversation(gathered).values()
        # A streamed answer has its secret in pieces until the run is built.
        if holding.intersection(run_ids) or clean.changes(asdict(load_conversation(gathered, run_ids)))
        for run_id in run_ids
    ]


@contextmanager
def without_runs(gathered: GatheredRuns, run_ids: Collection[str]) -> Iterator[GatheredRuns]:
    if not run_ids:
        yield gathered
        return
    with tempfile.TemporaryFile() as spool:
        rest = GatheredRuns(spool)
        for run_id, fragment in _fragments(gathered):
            if run_id not in run_ids:
                rest.add(run_id, fragment)
        yield rest


def _fragments(gathered: GatheredRuns) -> Iterator[tuple[str, Fragment]]:
    for body in gathered.requests():
        yield from split_by_trace(ExportTraceServiceRequest.FromString(body)).fragments.items()


def _values(fragment: Fragment) -> list[Any]:
    """All that would be sent, and also what its JSON text says once it is decoded."""
    values = _plain(ExportTraceServiceRequest.FromString(fragment.to_bytes()))
    return [values, *(inner for _, leaf in leaves(values) if (inner := structured(leaf)) is not leaf)]


def _plain(value: Any) -> Any:
    if isinstance(value, KeyValue):
        # A secret is known by the end of its name, as in http.request.header.authorization.
        return [value.key, {value.key.rpartition(".")[2]: _plain(value.value)}]
    if isinstance(value, AnyValue) and value.HasField("int_value"):
        return value.int_value
    if isinstance(value, Message):
        return [_plain(item) for _, item in value.ListFields()]
    if isinstance(value, bytes | str):
        # Bytes are searched as UTF-8. `decode_text` would take binary data that begins with NUL for UTF-16.
        return value if isinstance(value, str) else value.decode(errors="replace")
    return None if isinstance(value, int | float) else [_plain(item) for item in value]
