"""From stored rows to metrics: one number for each trial, laid out for pairing."""
