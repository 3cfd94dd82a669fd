"""The host's half of the protocol: merging commits, and feeding replicas."""
