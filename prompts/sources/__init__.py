"""Where items come from. Each `<key>_source.py` reads one source; `item_source.py` says how to add another."""
