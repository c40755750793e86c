"""One step of the hooked engine: the clean pass, the guard sets, the edited pass, the next tokens."""
