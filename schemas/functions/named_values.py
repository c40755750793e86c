"""The mapping in which a user's function gets an item or a trial."""

from typing import Any

from ..errors import quote, suggest


class NamedValues(dict[str, Any]):
    """A dict whose entries are attributes too, so that `item["answer"]` and `item.answer` both work."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"there is no {quote(name)}. {suggest(name, self)}") from None
