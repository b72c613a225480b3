"""Plays scenes against an agent and grades each trial.

A replay loads each scene once and opens what all its trials share (`context`). `runner` then plays trials in
parallel and saves them in `replay_folder`. A portal's worker calls `run_trial` itself.

One trial (`trial`) starts a server with the tools, the Slack twin and the model proxy, starts the agent, and
sends it the customer's messages turn by turn. The services write events to the trial's log. `spans` turns
those events into runs, and `verdict` grades the scene's checks on them with the same code that scores
production. The outcome is a `TrialResult` (`result`).

A trial can go wrong in two ways. An `AgentCrash` is the agent's own failure, and fails the trial. A `Fault`
is anyone else's, and makes the trial invalid. Neither can ever pass.
"""
