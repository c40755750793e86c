"""From a spec's `items` and `formats` to token ids: reads the items, fills in the templates, and tokenises."""

from ..schemas import old_names as old_names
