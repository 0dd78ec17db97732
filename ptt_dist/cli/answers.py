"""The commands that put questions to a trained model."""

COMMANDS = ()
