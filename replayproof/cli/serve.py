"""The `serve`, `worker` and `demo` commands."""

import os
import signal
import threading
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from replayproof.cli.output import say
from replayproof.server.bootstrap import migrated_portal

Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, metavar="<int>", help="0 picks a free one.")]
JUDGE_SETTINGS = ("OPENROUTER_API_KEY", "REPLAYPROOF_JUDGE_")


def serve(host: Host = "127.0.0.1", port: Port = 8000) -> None:
    """Migrate, then run the web server and the workers."""
    from replayproof.server.supervisor import supervised_cluster
    from replayproof.server.web import WebServer

    web = WebServer(host, port)
    with migrated_portal(), supervised_cluster():
        from portal.core.models import Project
        from portal.core.people.verification import describe_waiting_roles

        greeting = f"Replayproof is running at {web.url}. Ctrl-C stops it."
        if not Project.objects.exists():
            greeting += "\nIt has no project yet: replayproof admin create-project SLUG"
        greeting = "\n".join([greeting, *describe_waiting_roles()])
        web.run(lambda: say(greeting))


def worker() -> None:
    """Run only the workers, as on a further machine."""
    from replayproof.server.supervisor import supervised_cluster

    stopped = threading.Event()
    with migrated_portal(), supervised_cluster():
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, lambda *_: stopped.set())
        say("Replayproof's workers are running. Ctrl-C stops them.")
        stopped.wait()


def demo(
    port: Port = 8000,
    replays: Annotated[bool, typer.Option(help="Replay the example agent, and check a gate.")] = True,
) -> None:
    """Run the portal on synthetic help-desk traces."""
    from replayproof.server.supervisor import supervised_cluster
    from replayproof.server.web import WebServer

    # Remove the judge's variables before this process or a worker reads the settings.
    if ignored := [name for name in os.environ if name.startswith(JUDGE_SETTINGS) and os.environ.pop(name)]:
        say(
            f"The demo calls no model, so it ignores {', '.join(sorted(ignored))}. "
            "To try a judge, run `replayproof serve`, which opens the same data."
        )
    package = Path(str(files("replayproof")))
    traces, example = package / "demo" / "helpdesk.otlp.jsonl.gz", package / "demo" / "helpdesk"
    if not example.is_dir():
        example = package.parent / "examples" / "helpdesk"
    web = WebServer("127.0.0.1", port)
    with migrated_portal(), supervised_cluster():
        from portal.site.demo import demo_messages, load_demo

        say("Loading and scoring the help-desk traces. They are synthetic, not production data.")
        project = load_demo(traces)

        def announce() -> None:
            for part in demo_messages(project, web.url, traces, example if replays else None, web.stopping):
                if web.stopping.is_set():
                    return
                say(part)

        web.run(announce)
