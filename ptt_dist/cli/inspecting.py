"""The command that says how a data file is read."""

COMMANDS = ()
