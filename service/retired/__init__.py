"""Released functions that the product no longer uses. Only the table in `schemas/old_names/` leads here."""
