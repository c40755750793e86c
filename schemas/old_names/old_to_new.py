OLD_TO_NEW: dict[str, str] = {}
