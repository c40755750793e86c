"""`jsvc doctor`: checks of a machine and a cluster."""
