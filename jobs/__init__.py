"""One folder per job kind: from a spec to stages and units, and from rows to results."""

from ..schemas import old_names as old_names
