"""The `netlap` command."""

import os
import signal
import sys

from ._library import native


def main() -> int:
    # Python's handlers would wait for the native code to return.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    return native.main([os.fsencode(word) for word in sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
