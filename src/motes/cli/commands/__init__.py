"""One module a command, named after it, each with a function `run` that imports what it needs when called."""
