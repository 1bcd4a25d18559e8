"""The errors that a user can act on."""

import errno

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class UserError(ValueError):
    """A mistake in the input or the settings.

    The message names the file, row or key, and the remedy. The command line prints it without a
    traceback and exits with status 2.
    """


class ClusterError(UserError):
    """Workers keep dying, cannot start, or cannot reach each other."""


class DeviceError(ClusterError):
    """A worker cannot open its GPU."""


class UnreadableError(UserError):
    """What an earlier command wrote is damaged, out of reach or of another format."""


class InfeasibleError(UserError):
    """One way of doing the job fails with this data or on this machine. Another may work."""


class NoRoomError(InfeasibleError):
    """The work needs more memory or disk than there is."""


class DivergedError(InfeasibleError):
    """The loss is out of bounds. Unlike a lack of room, that would happen again."""
