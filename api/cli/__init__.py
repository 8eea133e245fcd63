"""The command line. A command parses its arguments, calls one operation, and prints the result through a presenter.

holds.py is a short example. main.py is the entry point, and lists the modules of commands. They share registry.py
(the `@command` decorator), invocation.py (a command's first argument), options.py, inputs.py, outputs.py and
terminal.py. help_sections.py groups the commands by task.

A command's docstring is its `--help`. It imports what is heavy inside its function, so that start-up stays quick.
"""

import time

IMPORTED_AT = time.monotonic()  # in the program, about when its process began
