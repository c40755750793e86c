"""From metrics to contrasts: their estimates, intervals, verdicts and warnings."""
