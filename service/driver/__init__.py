"""The driver: it plans a job's units, has a runner run them, commits their rows and concludes."""
