"""The server that an agent talks to during one trial, and the log that the trial's services share."""
