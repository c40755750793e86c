"""The plain data of a running job: trials, outputs, hardware, job records and tables."""
