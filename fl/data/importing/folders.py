"""What the names of folders say about samples that are a file each: their part and their class."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import chain

from fl.data.importing.account import Account, some_of
from fl.data.importing.classes import comparable
from fl.data.importing.files import Folder, InputFile
from fl.data.importing.splits import Role, role_of, words_of
from fl.errors import InputError

_NO_CLASS = {"images", "image", "imgs", "img", "data", "all", "unknown", "unlabeled", "unlabelled", "pred"}
"""Words in the name of a test part's only folder which say that it is no class."""


@dataclass
class Tree:
    """A folder, with only those files that are samples."""

    folder: Folder
    loose: list[InputFile] = field(default_factory=list)
    """Those that lie directly in it."""
    children: dict[str, "Tree"] = field(default_factory=dict)
    size: int = 0

    @classmethod
    def of(cls, files: list[InputFile]) -> "Tree":
        by_folder = defaultdict(list)
        for file in files:
            by_folder[file.folder].append(file)
        top = cls((), size=len(files))
        for folder, loose in by_folder.items():
            tree = top
            for name in folder:
                tree = tree.children.setdefault(name, cls((*tree.folder, name)))
                tree.size += len(loose)
            tree.loose = loose
        return top

    @property
    def name(self) -> str:
        return "/".join(self.folder) or "."

    def files(self) -> list[InputFile]:
        return [*self.loose, *chain.from_iterable(child.files() for child in self.children.values())]

    def unwrapped(self) -> "Tree":
        """The first folder that is more than a wrapper around one other, and perhaps a few stray files."""
        tree = self
        while len(tree.children) == 1 and len(tree.loose) < tree.size / 2:
            (tree,) = tree.children.values()
        return tree

    def branches(self) -> bool:
        """Whether it has several subfolders, which could be classes."""
        return len(self.unwrapped().children) > 1


@dataclass
class FolderPart:
    name: str
    role: Role | None
    files: list[InputFile]


def find_parts(files: list[InputFile]) -> list[FolderPart]:
    """The folders that are splits, and those beside them. If there are none, the whole is one part."""
    top = Tree.of(files).unwrapped()
    parts = _parts_within_classes(top) or _parts_below(top)
    if parts:
        return parts
    role = None
    for wrapper in top.folder:
        if len(words_of(wrapper)) == 1:
            role = role_of(wrapper) or role
    return [FolderPart(top.name, role, files)]


def _parts_within_classes(top: Tree) -> list[FolderPart]:
    """Those of the layout `CLASS/train/` and `CLASS/test/`, or none."""
    if len(top.children) < 2 or all(role_of(name) for name in top.children):
        return []
    files_of: dict[str, list[InputFile]] = defaultdict(list)
    for class_folder in top.children.values():
        if class_folder.loose:
            return []
        for name, inner in class_folder.children.items():
            if not role_of(name) or inner.branches():
                return []
            files_of[name] += inner.files()
    return [FolderPart("/".join((*top.folder, "*", name)), role_of(name), files) for name, files in files_of.items()]


def _parts_below(tree: Tree) -> list[FolderPart]:
    """The split folders at any depth, with all the folders beside them; or none."""
    tree = tree.unwrapped()
    found_below = {name: _parts_below(child) for name, child in tree.children.items()}
    if not any(found_below.values()) and not _children_are_splits(tree):
        return []
    parts = []
    for name, child in tree.children.items():
        parts += found_below[name] or [FolderPart(child.name, _role_of_folder(child), child.files())]
    return parts


def _role_of_folder(tree: Tree) -> Role | None:
    """By its name, or by that of the folder which it wraps, as `archive.zip/train`."""
    for name in tree.unwrapped().folder[len(tree.folder) - 1 :]:
        role = role_of(name)
        if role:
            return role
    return None


def _children_are_splits(tree: Tree) -> bool:
    """A name is not enough, since `train` and `test tube` are also classes."""
    roles = []
    for child in tree.children.values():
        role = _role_of_folder(child)
        if role and child.branches():
            return True
        if role:
            roles.append(role)
    return len(set(roles)) > 1 and len(roles) >= len(tree.children) / 2


def class_folders(files: list[InputFile], level: int | None) -> dict[InputFile, str]:
    """The class of each file of a part that lies in a class folder."""
    top = Tree.of(files).unwrapped()
    if len(top.children) < 2:
        return {}
    depth = len(top.folder) + (level or 1) - 1
    return {file: file.folder[depth] for file in top.files() if len(file.folder) > depth}


def only_class(part: FolderPart, known: Collection[str]) -> dict[InputFile, str]:
    """As `class_folders`, for a test part with one subfolder. That may be a class, or a wrapper as `test/images`."""
    top = Tree.of(part.files).unwrapped()
    inner_names = top.folder[len(part.name.split("/")) :]
    if "*" in part.name:
        inner_names = top.folder
    spellings = {comparable(label) for label in known}
    classes = [name for name in inner_names if comparable(name) in spellings]
    if not classes:
        classes = [
            name for name in inner_names[-1:] if not role_of(name) and not _NO_CLASS.intersection(words_of(name))
        ]
    return dict.fromkeys(top.files(), classes[-1]) if classes else {}


def check_class_level(files: list[InputFile], account: Account) -> None:
    """Refuse a part whose second level of folders looks more like its classes than the first does."""
    top = Tree.of(files).unwrapped()
    inner_names = Counter(name for child in top.children.values() for name in child.unwrapped().children)
    doubtful = [name for name, count in inner_names.items() if count > 1]
    for child in top.children.values():
        if not child.loose and child.branches() and child.size > top.size * 2 / 3:
            doubtful = list(child.unwrapped().children)
    if len(doubtful) > 1:
        raise InputError(
            f"the classes could be the folders {some_of(list(top.children))} (--class-level 1), "
            f"or {some_of(doubtful)} within them (--class-level 2). "
            "If the outer folders are splits, name them with --train and --test"
        )
    if any(child.branches() for child in top.children.values()):
        account.note("the subfolders of a class belong to it; --class-level 2 makes them the classes")
