"""What users do besides running a job: watch, query, stop, delete, report and pilot."""
