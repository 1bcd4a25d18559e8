"""The error that a user can act on."""


class UserError(ValueError):
    """A mistake in the input or the settings.

    The message names the file, row or key, and the remedy. The command line prints it without a
    traceback and exits with status 2.
    """
