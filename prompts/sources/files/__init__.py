"""The formats of a file of items. `item_files.py` chooses one by the file's suffix."""
