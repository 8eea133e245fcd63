"""Run the real command under a cap on its memory: python -m support.capped_command BYTES ARGUMENT..."""

import resource
import sys

import psutil
import regopy  # noqa: F401 (its allocator reserves 256 GiB that it never uses, so the cap counts from after that)

from sourcekeep.api.cli.main import main

if __name__ == "__main__":
    cap = psutil.Process().memory_info().data + int(sys.argv.pop(1))
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    main()
