"""The failures that ptt-dist explains. Each carries the exit status of the command line."""


class PttError(Exception):
    """A failure whose message gives the fact, the cause and the remedy."""

    exit_status = 1


class InputError(PttError):
    """Bad input or usage. Nothing was changed."""

    exit_status = 2


class Stopped(PttError):
    """A signal or the time limit ended the job early. The same call resumes it."""

    exit_status = 75


class RankFailure(PttError):
    """A failure that only this rank knows of, such as lost contact. It reports it itself."""


class DamagedRun(PttError):
    """A file of the run folder is missing or fails its checksum."""


class Unreliable(PttError):
    """Training gave up on a ladder that would not hold. The run's verdict says the same."""

    exit_status = 3
