"""The report: numbers are gathered from runs, drawn as figures, and set on one page."""
