"""What an edit is: its spec class, the plain data that this resolves to, and the context in which that data acts."""
