"""Tuning on a Ray cluster. Ray does the placing and the carrying; each device keeps its own
supervised worker and watchdog."""
