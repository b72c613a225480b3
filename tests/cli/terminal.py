import os
import pty
import select
import subprocess
from contextlib import suppress


def in_terminal(portal, arguments, answers):
    """Types each answer once its prompt shows. Returns the exit code and all that was shown."""
    keyboard, screen = pty.openpty()
    streams = {"stdin": screen, "stdout": screen, "stderr": screen}
    command = [portal.command, *map(str, arguments)]
    # A new session, so that no prompt goes to the terminal that runs the tests.
    process = subprocess.Popen(command, cwd=portal.folder, env=portal.env, start_new_session=True, **streams)
    os.close(screen)
    shown, waiting = b"", list(answers.items())
    try:
        # Linux ends a terminal's output with an error.
        with suppress(OSError):
            while select.select([keyboard], [], [], 90)[0] and (more := os.read(keyboard, 65536)):
                shown += more
                if waiting and waiting[0][0].encode() in shown:
                    os.write(keyboard, f"{waiting.pop(0)[1]}\n".encode())
        return process.wait(30), shown.decode()
    finally:
        process.kill()
        os.close(keyboard)
