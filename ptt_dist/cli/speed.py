"""The commands that measure and predict speed."""

COMMANDS = ()
