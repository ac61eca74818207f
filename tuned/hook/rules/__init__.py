"""Winners in a program: where they come from, and the tables that they go into."""
