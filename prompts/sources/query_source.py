"""`query` takes as items the rows of a SELECT over the store, such as the chains that an earlier job wrote."""

from ...schemas.errors import InputError, NoItemsYet, about, quote
from ...schemas.runtime.trials import Key
from .item_source import ItemSource
from .row_blocks import ParquetBlock


class QuerySource(ItemSource):
    """The rows that a query finds. They may come in any order, so each keeps the key that it was stored under."""

    name = "the query"
    id_fields = Key._fields

    def blocks(self) -> list[ParquetBlock]:
        if not self.select:
            raise InputError(
                "a 'query' can give only a job's own items, or an assessment's tasks. "
                "Save its rows as a file, and name that."
            )
        with about("query"):
            rows = self.select(self.given)
            if repeated := [name for name in rows.column_names if rows.column_names.count(name) > 1]:
                raise InputError(f"two columns are named {quote(repeated[0])}. Rename one with AS.")
            if not rows.num_rows:
                raise NoItemsYet("it finds no row. Check the job's name, and that the job has run in this store.")
        return [ParquetBlock(self.name, 0, rows.combine_chunks().to_batches()[0])]
