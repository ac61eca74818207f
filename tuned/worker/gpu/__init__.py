"""Trying candidates on a GPU. Operands, checks and timing use torch's own kernels and events."""
