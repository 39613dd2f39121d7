"""The same as `actionfuse train`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # With this folder on the path, kernels/ would hide the package of that name that transformers needs.
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != Path(__file__).resolve().parent]

    from actionfuse.cli.main import main

    sys.exit(main(["train", *sys.argv[1:]]))
