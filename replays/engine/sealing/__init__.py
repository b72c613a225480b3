"""Seals a trial: the agent, and all that it starts, can reach the trial and nothing else.

Blocking is not enough, because an agent that catches the error and apologises could pass. So each attempt
must be seen as well. On Linux a seccomp filter (`system_calls`) pauses every call that names an address, and
the trial's `ConnectionGuard` (`guard`) decides by the `rules`. It answers name look-ups itself (`names`), and
so knows the host behind an address. A portal's agent is also kept from the portal's files (`hidden_files`).

Namespaces are not used, since Ubuntu 24.04 and Docker's default profile deny them to ordinary users.
Landlock's network rules are not used, since they know only ports and tell nobody what they blocked.

`seal` is the entry point. `macos` does the same with that system's sandbox.
"""
