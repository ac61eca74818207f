"""The only place where a candidate is tried: a process that the daemon can afford to lose."""
