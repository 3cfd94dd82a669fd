"""Commands as the host sees them: what a backend must do, and the processes that it starts."""
