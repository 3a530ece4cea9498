"""One function for each command. Each has a module of its own, so that it imports only its needs.

Positional arguments are the command's, and keywords are its flags. With `verbose=True`, a function
prints the command's progress to standard error.
"""
