"""The `cleat` command, which is a program of its own inside the package."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that would be inherited.
    os.execv(Path(__file__).with_name("bin") / "cleat", ["cleat", *sys.argv[1:]])


if __name__ == "__main__":
    main()
