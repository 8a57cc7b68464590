"""One label for each file, when both its folder and a table may give one."""

from dataclasses import dataclass

from fl.data.importing.account import Account
from fl.data.importing.classes import comparable
from fl.data.importing.files import InputFile
from fl.data.importing.label_tables import LabelTable
from fl.data.importing.selection import InputSelection
from fl.errors import InputError


@dataclass(frozen=True)
class Labels:
    of: dict[InputFile, str]
    table_of: dict[InputFile, str]
    """For each file whose label comes from a table, that table's name."""

    def cover(self, files: list[InputFile]) -> bool:
        """Whether a part with these files is labelled. A table that gives them all one label holds placeholders."""
        distinct = {self.of[file] for file in files if file in self.of}
        if len(distinct) == 1 and len(files) > 1:
            return not any(file in self.table_of for file in files)
        return bool(distinct)


def combine_labels(
    from_folders: dict[InputFile, str], tables: list[LabelTable], selection: InputSelection, account: Account
) -> Labels:
    """Class folders count first, and tables label the other files. If the two disagree, the user must choose."""
    labelling = [table for table in tables if table.label_column is not None]
    if selection.label_column and not labelling:
        found = "".join(f"; {table.file.name} has {', '.join(table.header)}" for table in tables[:1] if table.header)
        raise InputError(f"no table that names the files has the column {selection.label_column!r}{found}")
    if _folders_are_no_classes(from_folders, labelling, selection):
        from_folders = {}
    folder_of_label = _folder_of_each_label(from_folders, labelling)

    labels = Labels(of=dict(from_folders), table_of={})
    for table in labelling:
        if table.ambiguous and not from_folders:
            raise InputError(
                f"{table.file.name} labels {table.ambiguous[0]}, but several files have that name: "
                "write their folders in the table too, or leave the other files out with --exclude"
            )
        given = [(entry.file, entry.label) for entry in table.entries if entry.label and entry.file not in from_folders]
        for file, label in given:
            if label.startswith("[") and label.endswith("]"):
                raise InputError(
                    f"{table.file.name} gives {file.name} a list, {label}, and a sample must have one class: "
                    "name another column with --label-column"
                )
            label = folder_of_label.get(label, label)
            if labels.of.setdefault(file, label) != label:
                raise InputError(
                    f"{file.name} has the label {labels.of[file]} in {labels.table_of[file]}, and {label} in "
                    f"{table.file.name}. A sample has one class: mend that, or leave a table out with --exclude"
                )
            labels.table_of[file] = table.file.name
        if given:
            account_for_table(table, account)
    return labels


def account_for_table(table: LabelTable, account: Account) -> None:
    """Record that the table was used, except for the rows that name no single file."""
    if account.has_mentioned(table.file.name):
        return
    account.use([table.file.name])
    for cell in table.missing:
        account.leave_out(cell, f"of {table.file.name}; no such file", unit="row")
    for cell in table.ambiguous:
        account.leave_out(cell, f"of {table.file.name}; several files have that name", unit="row")


def _folders_are_no_classes(
    from_folders: dict[InputFile, str], tables: list[LabelTable], selection: InputSelection
) -> bool:
    """So it is if the user names the labels' column, or if the tables sort a single folder into several classes."""
    pairs = {
        (from_folders[entry.file], entry.label)
        for table in tables
        for entry in table.entries
        if entry.label and entry.file in from_folders
    }
    if selection.label_column:
        return bool(pairs)
    labelled = {entry.file for table in tables for entry in table.entries}
    folders = {folder for folder, _ in pairs}
    return len(folders) == 1 and len(pairs) > 1 and len(labelled) > len(from_folders) / 2


def _folder_of_each_label(from_folders: dict[InputFile, str], tables: list[LabelTable]) -> dict[str, str]:
    """The class folder that each label stands for, as 0 for `ant`. Refuses tables that contradict the folders."""
    folder_names = {comparable(folder) for folder in set(from_folders.values())}
    folder_of: dict[str, str] = {}
    label_of: dict[tuple[str, str], str] = {}
    for table in tables:
        if table.label_is_guessed:
            continue
        for file, label, _, _ in table.entries:
            if label is None or file not in from_folders:
                continue
            folder = from_folders[file]
            names_another = comparable(label) in folder_names and comparable(label) != comparable(folder)
            spans_folders = comparable(folder_of.setdefault(label, folder)) != comparable(folder)
            divides_folder = label_of.setdefault((table.file.name, folder), label) != label
            if names_another or spans_folders or divides_folder:
                raise InputError(
                    f"{table.file.name} disagrees with the folders: it gives {file.name} the label {label}. "
                    f"Take the table's labels with --label-column {table.label_column_name}, "
                    f"or the folders' with --exclude {table.file.name}"
                )
    return folder_of
