"""What `RayRunner` runs a stage on: an elastic pool of replicas."""
