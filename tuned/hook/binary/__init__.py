"""The hook's compiled library: building it for the installed torch, probing it, and calling it."""
