"""The workbench: one model in the caller's process, for trying an idea before it becomes a job."""
