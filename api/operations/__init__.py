"""What every front calls: the command line, HTTP, the console, the scheduler and the library.

Each operation is one typed function that takes a Call. Its decorator names the action, and asks the policy before the
function runs. Start with calls.py, then read holds.py as a short example. advice.py names the tenant in the
commands that results and errors suggest.
"""
