"""Starts the portal's processes for `replayproof serve` and `replayproof worker`.

`bootstrap` sets up Django and migrates the database. `web` runs uvicorn in the command's own process.
`supervisor` runs the background workers in a child process, whose entry point is `cluster`, and starts them
again if they stall.
"""
