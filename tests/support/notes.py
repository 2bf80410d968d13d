"""Files that several processes append to, any of which may be killed.

SIGKILL can end a write at a page's edge. So each note has a start and an end of its own, or the
stump of one would become part of the next.
"""

import os
import re

END = b";"


def write_notes(file, *notes):
    os.write(file, b"".join(b"\n" + note.encode() + END for note in notes))


def whole_notes(data):
    """The words of each."""
    return (found[1].decode().split() for found in re.finditer(b"\n(.*)" + END, data))
