"""The commands for studies of many runs."""

COMMANDS = ()
