"""History that is worked out in terms of paths: restores, settled conflicts and patches."""
