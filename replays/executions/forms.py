"""The form that starts a replay."""

from collections.abc import Mapping
from typing import Any

from django import forms
from django.http import QueryDict

from evals.evaluators.queries import find_handle, version_titles
from evals.models import DatasetVersion
from portal.core.models import Project
from portal.core.pages.forms import OperationForm
from portal.core.registry.arguments import parse_arguments
from replays.engine.settings import MAX_FAULT_TRIALS, MAX_TRIALS
from replays.models import AnnouncedAgent, Suite
from replays.suites.versions import SuiteChoice

RECENT_VERSIONS = 200
SANDBOX = "No agent: a sandbox walk"


class ReplayForm(OperationForm):
    suite = forms.ChoiceField()
    agent = forms.ChoiceField()
    trials = forms.IntegerField(
        label="Trials of each scene", initial=3, min_value=1, max_value=MAX_TRIALS, required=False
    )
    model_answers = forms.ChoiceField(
        label="The agent's model answers",
        initial="recorded",
        widget=forms.RadioSelect,
        choices={
            "recorded": "Recorded: production's answers, at no cost. Shows what the code does",
            "recorded-then-live": "Recorded until the agent diverges, then live",
            "live": "Live: the agent asks its own model. Shows what a model would choose",
        },
    )
    customer = forms.ChoiceField(
        required=False,
        choices={
            "": "A model if answers are live and one may be asked, or else recorded",
            "recorded": "Recorded: sends production's messages",
            "model": "A model that knows only the goal and the facts",
        },
    )
    skip_judged = forms.BooleanField(
        label="Skip judged checks",
        required=False,
        help_text="Verdicts then rest on the free checks. Otherwise an ungraded check prevents a pass.",
    )
    faults = forms.BooleanField(
        label="Add fault trials",
        required=False,
        help_text=f"Up to {MAX_FAULT_TRIALS} more trials a scene, each with one tool answer spoiled.",
    )
    evaluators = forms.MultipleChoiceField()
    name = forms.CharField(max_length=120, required=False, help_text="By default, the agent and the suite.")

    def __init__(self, project: Project, data: QueryDict | None, linked: Mapping[str, str]) -> None:
        """`linked` comes from the address. It may name a suite or a dataset to preselect, and its version."""
        super().__init__(data)
        self.project = project
        suites = Suite.of(project).filter(from_dataset=False).values_list("suite_id", "version")
        datasets = DatasetVersion.of(project).values_list("dataset__dataset_id", "version")
        found = {
            "suite_id": list(suites.order_by("-pk")[:RECENT_VERSIONS]),
            "dataset_id": list(datasets.order_by("-pk")[:RECENT_VERSIONS]),
        }
        if linked.keys() & found.keys():
            ref = parse_arguments(SuiteChoice, linked).exact(project)
            key = "suite_id" if ref.suite_id else "dataset_id"
            self.initial = {"suite": f"{key}:{ref.name}:{ref.version}"}
            if (ref.name, ref.version) not in found[key]:
                found[key].append((ref.name, ref.version))
        groups = [
            (label, [(f"{key}:{name}:{number}", f"{name}, version {number}") for name, number in found[key]])
            for key, label in (("suite_id", "Suites"), ("dataset_id", "Datasets"))
            if found[key]
        ]
        agents = {
            each.name: each.name if each.online else f"{each.name} (its worker is offline)"
            for each in AnnouncedAgent.of(project).order_by("name")
        }
        self.has_suites, self.has_agents = bool(groups), bool(agents)
        self.fields["suite"] = forms.ChoiceField(label="Suite or dataset version", choices=groups)
        self.fields["agent"] = forms.ChoiceField(
            choices=agents | {"": SANDBOX},
            required=False,
            initial=next(iter(agents), ""),
            help_text="A sandbox walk runs none of your code. It says whether each scene can be replayed.",
        )
        self.fields["evaluators"] = forms.MultipleChoiceField(
            label="Further checks",
            choices=(versions := version_titles(project)),
            required=False,
            help_text="Optional: evaluators that are added to every scene, beside its own checks.",
        )
        if not versions:
            del self.fields["evaluators"]

    def arguments(self) -> dict[str, Any]:
        given = self.cleaned_data
        key, name, version = given["suite"].split(":")
        common = {"suite": {key: name, "version": int(version)}, "name": given["name"] or None}
        if not given["agent"]:
            return common | {"faults": given["faults"]}
        keys = ("agent", "trials", "model_answers", "customer", "skip_judged", "faults")
        chosen = {key: given[key] for key in keys if given[key]}
        versions = [find_handle(self.project, handle).ref for handle in given.get("evaluators", ())]
        return common | chosen | {"evaluators": versions}
