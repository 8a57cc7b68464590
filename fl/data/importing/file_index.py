"""Finding the file that a table's cell names."""

from collections import defaultdict
from collections.abc import Sequence

from fl.data.importing.files import InputFile
from fl.data.importing.splits import nearest_role, role_of


class FileIndex:
    """A cell may have a file's path, or the end of its path, with or without the extension."""

    def __init__(self, files: list[InputFile]) -> None:
        self.suffixes = tuple({file.suffix for file in files})
        self._role_of_folder = {folder: nearest_role(folder) for folder in {file.folder for file in files}}
        self._folder_names = {folder[-1] for folder in self._role_of_folder if folder}
        self._by_stem = defaultdict(list)
        self._by_folder_and_stem = defaultdict(list)
        for file in files:
            stem = file.stem
            self._by_stem[stem].append(file)
            if file.folder:
                self._by_folder_and_stem[file.folder[-1], stem].append(file)

    def has_stem(self, stem: str) -> bool:
        return stem in self._by_stem

    def find(self, cell: str, table: InputFile) -> list[InputFile]:
        """The files that fit best. More than one means that the cell is ambiguous."""
        *folder, base_name = cell.replace("\\", "/").split("/")
        stem = base_name.rpartition(".")[0] if base_name.lower().endswith(self.suffixes) else base_name
        if folder and folder[-1] in self._folder_names:
            found = self._by_folder_and_stem.get((folder[-1], stem), [])
        else:
            found = self._by_stem.get(stem, [])
        if not found:
            return []
        # `test/labels.csv` and `test/cat/0.png` never mean a file in `train`.
        role = nearest_role((*table.folder, *folder))
        if role:
            found = [file for file in found if self._role_of_folder[file.folder] in (role, None)]
        if len(found) < 2:
            return found
        return self._best_fits(found, folder, base_name, table)

    def _best_fits(
        self, found: list[InputFile], folder: list[str], base_name: str, table: InputFile
    ) -> list[InputFile]:
        table_role = role_of(table.stem)
        fits = []
        for file in found:
            folders_named = _shared_start(folder[::-1], file.folder[::-1])
            nearness_to_table = _shared_start(table.folder, file.folder)
            in_tables_split = table_role is not None and self._role_of_folder[file.folder] is table_role
            fits.append((folders_named, in_tables_split, nearness_to_table, file.base_name == base_name))
        best = max(fits)
        return [file for file, fit in zip(found, fits, strict=True) if fit == best]


def _shared_start(first: Sequence[str], second: Sequence[str]) -> int:
    """How many names at their start are equal."""
    count = 0
    while count < min(len(first), len(second)) and first[count] == second[count]:
        count += 1
    return count
