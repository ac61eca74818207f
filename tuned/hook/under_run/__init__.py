"""What a program does for the `run` or `compare` that started it, and what those read back."""
