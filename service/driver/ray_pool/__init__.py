"""The runner on Ray: an elastic pool of replicas."""
