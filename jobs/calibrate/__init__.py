"""`jsvc calibrate`: one job searches the varied settings on some items, and another tests its choice on the rest."""
