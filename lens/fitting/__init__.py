"""The mathematics of fitting a J, R or J++ lens."""
