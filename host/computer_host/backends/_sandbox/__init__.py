"""What SandboxBackend shows of this machine, and how it asks bubblewrap for that."""
