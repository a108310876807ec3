"""Tables: CSV, TSV, JSON, JSONL and Parquet files."""

from tfext.opening.kind import Kind, Sources
from tfext.sources.table.arrow import EXTENSIONS
from tfext.sources.table.rows import Table


class TableKind(Kind):
    """Tables, named by a file, a pattern or the folder that they are directly in."""

    name = "table"
    description = "tables, for tfext.Table"

    def find_files(self) -> list[str]:
        if self.place.is_json_list:
            return self.place.files
        return [name for name in self.place.top_files if name.lower().endswith(EXTENSIONS)]

    def is_requested(self) -> bool:
        return bool(self.hints.files)

    def open(self) -> Sources:
        path_columns = {}
        for assignment in (self.hints.files or "").split(","):
            if assignment:
                key, _, column = assignment.rpartition("=")
                path_columns[key or "image"] = column
        return self._open_split_files(lambda files: Table(files, files=path_columns))
