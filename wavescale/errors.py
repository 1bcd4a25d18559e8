"""The errors that a user can act on."""


class UserError(ValueError):
    """A mistake in the input or the settings.

    The message names the file, row or key, and the remedy. The command line prints it without a
    traceback and exits with status 2.
    """


class ClusterError(UserError):
    """Workers keep dying, cannot start, or cannot reach each other.

    Other work would meet the same fault, so this ends the command even in an optional step.
    """
