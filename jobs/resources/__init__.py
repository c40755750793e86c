"""What a job needs besides its items: a model's checkpoint, a lens, a probe's vectors."""
