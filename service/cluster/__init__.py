"""Starting and reaching Ray: a private cluster for one command, or a standing one."""
