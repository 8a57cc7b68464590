"""Samples that are a file each: their splits and labels, from folders and label tables together."""

import shlex
from collections import defaultdict
from dataclasses import dataclass

from fl.data.importing import folders
from fl.data.importing.account import Account, counted, some_of
from fl.data.importing.classes import UNLEARNABLE, unlearnable_labels
from fl.data.importing.file_index import FileIndex
from fl.data.importing.files import InputFile, first_match
from fl.data.importing.folders import FolderPart
from fl.data.importing.label_tables import Entry, LabelTable, read_label_table
from fl.data.importing.labelling import Labels, account_for_table, combine_labels
from fl.data.importing.selection import InputSelection
from fl.data.importing.splits import Part, Role, choose_splits, nearest_role, words_of
from fl.errors import InputError


@dataclass(frozen=True)
class LabelledFiles:
    """One split, in the order of the input's files."""

    files: list[InputFile]
    labels: list[str]
    source: str


@dataclass(kw_only=True, eq=False)
class _FilePart(Part):
    files: list[InputFile]


def label_files(
    samples: list[InputFile], table_files: list[InputFile], selection: InputSelection, account: Account
) -> tuple[LabelledFiles, LabelledFiles | None]:
    """The training split, and the test split if the input has one."""
    folder_parts = _folder_parts(samples, selection)
    from_folders: dict[InputFile, str] = {}
    for folder_part in folder_parts:
        from_folders.update(folders.class_folders(folder_part.files, selection.class_level))
    tables = _read_tables(table_files, samples, set(from_folders.values()), selection, account)
    labels = combine_labels(from_folders, tables, selection, account)
    if from_folders:
        labels.of.update(_labels_of_single_folders(folder_parts, labels))
    parts = _regrouped(folder_parts, tables, labels, selection, account)
    train_parts, test_parts = choose_splits(parts, selection, account)

    account.use(file.name for file in samples)
    _account_for_unused(tables, account)
    for part in train_parts + test_parts:
        _check_labelled(part, labels, tables, selection, account)
    taken: dict[str, tuple[InputFile, str]] = {}
    train = _gather("training", train_parts, samples, labels, taken, account)
    if not test_parts:
        if not selection.train:
            _refuse_unclear_test_labels(parts, train_parts[0], tables)
        return train, None
    test = _gather("test", test_parts, samples, labels, taken, account)
    return train, _without_unlearnable(test, train, selection, account)


def _without_unlearnable(
    test: LabelledFiles, train: LabelledFiles, selection: InputSelection, account: Account
) -> LabelledFiles:
    unlearnable = unlearnable_labels(train.labels, test.labels, selection)
    files, labels = [], []
    for file, label in zip(test.files, test.labels, strict=True):
        if label in unlearnable:
            account.leave_out(file.name, UNLEARNABLE)
        else:
            files.append(file)
            labels.append(label)
    return LabelledFiles(files=files, labels=labels, source=test.source)


def _folder_parts(samples: list[InputFile], selection: InputSelection) -> list[FolderPart]:
    """A part for each folder that an option names, and the parts that the other files form by themselves."""
    found = folders.find_parts(samples)
    patterns = (*selection.test, *selection.train)
    if not patterns:
        return found
    named = defaultdict(list)
    for file in samples:
        pattern = first_match(file.name, patterns)
        if pattern:
            named[pattern].append(file)
    parts = [FolderPart(pattern, nearest_role(pattern.split("/")), files) for pattern, files in named.items()]
    for part in found:
        rest = [file for file in part.files if not first_match(file.name, patterns)]
        if rest:
            name = part.name if len(rest) == len(part.files) else folders.Tree.of(rest).unwrapped().name
            parts.append(FolderPart(name, part.role, rest))
    return parts


def _labels_of_single_folders(parts: list[FolderPart], labels: Labels) -> dict[InputFile, str]:
    """Those of the parts that have no label so far, and whose only subfolder is a class."""
    known = set(labels.of.values())
    found: dict[InputFile, str] = {}
    for part in parts:
        if not any(file in labels.of for file in part.files):
            found.update(folders.only_class(part, known))
    return found


def _read_tables(
    files: list[InputFile],
    samples: list[InputFile],
    folder_classes: set[str],
    selection: InputSelection,
    account: Account,
) -> list[LabelTable]:
    if not files:
        return []
    index = FileIndex(samples)
    tables = []
    for file in files:
        if "submission" in words_of(file.stem):
            account.leave_out(file.name, "a competition's form, not true labels")
        elif file.suffix != ".txt" or not index.has_stem(file.stem):  # else it is one sample's caption or boxes
            table = read_label_table(file, index, folder_classes, selection)
            if table:
                tables.append(table)
    return tables


def _account_for_unused(tables: list[LabelTable], account: Account) -> None:
    for table in tables:
        if account.has_mentioned(table.file.name):
            continue
        if table.label_column is None or table.label_is_guessed:
            account.leave_out(table.file.name, "no usual column of labels; --label-column names one")
        else:
            account.leave_out(table.file.name, "the class folders give the labels")


def _listed_splits(tables: list[LabelTable], selection: InputSelection) -> dict[InputFile, Entry]:
    """The entry that gives each file's split, for those that a table lists so."""
    listed: dict[InputFile, Entry] = {}
    named = (*selection.train, *selection.test)
    for table in tables:
        for entry in table.entries:
            if entry.part is None:
                continue
            earlier = listed.setdefault(entry.file, entry)
            if entry.part in named and earlier.part not in named:
                listed[entry.file] = entry
            elif earlier.role is not entry.role and (entry.part in named) == (earlier.part in named):
                raise InputError(
                    f"{entry.file.name} is listed in both {earlier.part} and {entry.part}: "
                    "leave one of those tables out with --exclude"
                )
    return listed


def _agrees(entry: Entry, part: FolderPart, selection: InputSelection) -> bool:
    """Whether a table puts a file into the split in which its folder already is."""
    if entry.role is None or entry.part in (*selection.train, *selection.test):
        return False
    named_alike = selection.train if entry.role is Role.TRAIN else selection.test
    return entry.role is part.role or part.name in named_alike


def _regrouped(
    folder_parts: list[FolderPart],
    tables: list[LabelTable],
    labels: Labels,
    selection: InputSelection,
    account: Account,
) -> list[_FilePart]:
    """The parts, once each file that a table puts into another split than its folder has moved there."""
    listed = _listed_splits(tables, selection)
    members: dict[tuple[str, Role | None], list[InputFile]] = defaultdict(list)
    for part in folder_parts:
        for file in part.files:
            entry = listed.get(file)
            if entry and entry.part and not _agrees(entry, part, selection):
                members[entry.part, entry.role].append(file)
            else:
                members[part.name, part.role].append(file)
    for table in tables:
        if any((entry.part, entry.role) in members for entry in table.entries):
            account_for_table(table, account)
    return [
        _FilePart(name=name, role=role, size=len(files), labelled=labels.cover(files), files=files)
        for (name, role), files in members.items()
    ]


def _check_labelled(
    part: _FilePart, labels: Labels, tables: list[LabelTable], selection: InputSelection, account: Account
) -> None:
    if part.labelled:
        if selection.class_level is None and not any(file in labels.table_of for file in part.files):
            folders.check_class_level(part.files, account)
        return
    problem = f"the {counted(part.size, 'sample')} of {_in_words(part)} are not in two or more class folders"
    members = set(part.files)
    for table in tables:
        if any(entry.file in members for entry in table.entries):
            columns = f"the columns {', '.join(table.header)}" if table.header else "no header"
            raise InputError(
                f"{problem}, and {table.file.name} has {columns}: "
                "name the one of two or more classes with --label-column, or give its position"
            )
    raise InputError(f"{problem}, and no table labels them: add a CSV file with the columns file and label")


def _refuse_unclear_test_labels(parts: list[_FilePart], train: _FilePart, tables: list[LabelTable]) -> None:
    """Nothing is held out while a table of the test part may have its labels in a column of an unusual name."""
    unused = {file for part in parts if part is not train for file in part.files}
    for table in tables:
        has_other_columns = table.label_column is None and len(table.header) > 1
        if has_other_columns and any(entry.file in unused for entry in table.entries):
            raise InputError(
                f"the test part has no labels, and {table.file.name} has the columns {', '.join(table.header)}: "
                f"name one with --label-column, or hold out a test split with --train {shlex.quote(train.name)}"
            )


def _in_words(part: Part) -> str:
    return "the whole input" if part.name == "." else part.name


def _gather(
    split: str,
    parts: list[_FilePart],
    samples: list[InputFile],
    labels: Labels,
    taken: dict[str, tuple[InputFile, str]],
    account: Account,
) -> LabelledFiles:
    """The labelled files of those parts. `taken` keeps the name and split under which each location was first met."""
    members = {file for part in parts for file in part.files}
    files = []
    for file in samples:
        if file not in members:
            continue
        if file not in labels.of:
            account.leave_out(file.name, "no label: in no class folder, and in no table")
            continue
        first, first_split = taken.setdefault(file.location, (file, split))
        if first == file:
            files.append(file)
        elif first_split == split and labels.of[first] == labels.of[file]:
            account.leave_out(file.name, "a second way to the same file")
        else:
            raise InputError(
                f"{first.name} and {file.name} are links to one file, in different splits or classes: "
                "leave one out with --exclude"
            )
    source = " and ".join(map(_in_words, parts))
    table_names = list(dict.fromkeys(labels.table_of[file] for file in files if file in labels.table_of))
    if table_names:
        source += f", labelled by {some_of(table_names)}"
    return LabelledFiles(files=files, labels=[labels.of[file] for file in files], source=source)
