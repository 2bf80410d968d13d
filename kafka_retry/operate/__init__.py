"""What an operator does, as the Python API under the commands and the dashboard.

Each function takes `Settings`, such as `app.settings`. Bulk work yields its progress.
"""

import getpass
import socket


def this_user() -> str:
    try:
        user = getpass.getuser()
    except KeyError, OSError:  # a container's user may have no name
        user = "unknown"
    return f"{user}@{socket.gethostname()}"
