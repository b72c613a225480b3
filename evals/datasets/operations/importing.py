import hashlib
from base64 import b64decode

from pydantic import Field

from evals.datasets.cases import cases_counted
from evals.datasets.drafts import add_to_draft, plan_adding
from evals.datasets.files.reading import CaseFile, file_text, read_cases
from evals.datasets.schemas import Added, IntoDataset
from portal.core.actors import Actor
from portal.core.registry.operation import Plan, Write, register
from portal.core.scopes import Scope
from replayproof.common.refusals import Refusal

MOST_COLUMNS_NAMED = 20


class FileToImport(IntoDataset):
    content: str | None = Field(None, description="The text of a CSV, JSON lines or JSON file.")
    content_base64: str | None = Field(None, description="Or its bytes, which may be gzipped, as base64.")
    file_name: str = Field("", max_length=255, description="Kept as the cases' source.")

    def text(self) -> str:
        if (self.content is None) == (self.content_base64 is None):
            raise Refusal("invalid_argument", "content: Give either this or content_base64.")
        if self.content is not None:
            return self.content
        try:
            data = b64decode("".join((self.content_base64 or "").split()), b"-_", validate=True)
        except ValueError:
            raise Refusal("invalid_argument", "content_base64: Give base64, or use content.") from None
        return file_text(data)


@register
class ImportCases(Write[FileToImport, Added]):
    """Add the cases of a CSV or JSON lines file to a dataset's draft. A new dataset is created."""

    name = "import_dataset_cases"
    route = "/evaluation/datasets/{dataset_id}/import"
    # `evals datasets import` reads the file first: see replayproof/cli/operations.py.
    command = None
    scopes = (Scope.EVALS_WRITE,)
    input = FileToImport
    output = Added

    def plan(self, actor: Actor, arguments: FileToImport) -> Plan:
        text = arguments.text()
        found = read_cases(text)
        adding = plan_adding(actor, arguments, found.cases)
        effects = [*_how_it_was_read(found), *adding.effects]
        proposed = adding.proposed | {
            "file_name": arguments.file_name,
            "cases": len(found.cases),
            "text_sha256": hashlib.sha256(text.encode(errors="replace")).hexdigest(),
        }
        return Plan(before=None, proposed=proposed, effects=effects)

    def outline(self, actor: Actor, arguments: FileToImport) -> Plan:
        found = read_cases(arguments.text())
        proposed = arguments.model_dump(mode="json", exclude={"content", "content_base64"}, exclude_none=True)
        effects = [*_how_it_was_read(found), "They go into the draft. No frozen version changes."]
        return Plan(before=None, proposed=proposed | {"cases": len(found.cases)}, effects=effects)

    def apply(self, actor: Actor, arguments: FileToImport) -> Added:
        source = f"The file {arguments.file_name}" if arguments.file_name else "A file"
        return add_to_draft(actor, arguments, read_cases(arguments.text()).cases, source)

    def summarise(self, arguments: FileToImport, receipt: Added) -> str:
        return f"Imported a file into the dataset {receipt.dataset_id}: {receipt}."


def _how_it_was_read(found: CaseFile) -> list[str]:
    fields = [
        field if name == field else f"{field} (from “{name[:60]}”)"
        for name, field in found.columns.items()
        if field and field not in ("case_hash", "export_version")
    ]
    others = [name[:60] for name, field in found.columns.items() if not field]
    said = [
        f"The file holds {cases_counted(len(found.cases))}, with {', '.join(fields[:MOST_COLUMNS_NAMED])}."
    ]
    if others:
        more = " and more" * (len(others) > MOST_COLUMNS_NAMED)
        said.append(f"Kept as attributes: {', '.join(others[:MOST_COLUMNS_NAMED])}{more}.")
    if others and "input" not in found.columns.values():
        said.append(
            "It has no input column, so new cases get no input. If one of those is it, name it input."
        )
    if "case_id" not in found.columns.values():
        said.append("It has no case_id, so each case gets one that is made from its input.")
    if found.repeats:
        said.append(f"Rows that repeat an earlier one, and are left out: {found.repeats:,}.")
    return said
