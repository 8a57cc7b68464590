"""`fedmast replay`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fl.errors import DamagedFileError, InputError, match

if TYPE_CHECKING:
    import pyarrow as pa

    from fedmast.judge import Decides

app = typer.Typer()


@app.command()
def replay(
    updates: Annotated[Path, typer.Argument(metavar="UPDATES.parquet", help="`round`, `client` and the 32 features.")],
    out: Annotated[Path, typer.Option(metavar="FILE.parquet", help="Where the decisions go.")],
    history: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A frozen history. Without one, rolling.")
    ] = None,
    sets: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="One of FedMAST's settings.")
    ] = None,
    defense: Annotated[str, typer.Option(metavar="NAME", help="fedmast or fedmast-plus.")] = "fedmast",
) -> None:
    """Make FedMAST's decisions on recorded features, without training."""
    from fedmast import replay as replaying
    from fl.files import write_bytes
    from orchestrator.store import rows

    _check_paths([updates] if history is None else [updates, history], out)
    judge = _judge(defense, sets or (), history)
    recorded = _read_updates(updates)
    try:
        decisions = replaying.replay(recorded, judge)
    except InputError as error:
        raise InputError(f"{updates}: {error}") from None
    write_bytes(out, rows.to_parquet(decisions))
    print(f"Accepted {sum(decisions['accepted'].to_pylist()):,} of {len(decisions):,} updates; wrote {out}")


def _check_paths(inputs: list[Path], out: Path) -> None:
    for path in inputs:
        if not path.is_file():
            raise InputError(f"{path} is not a file")
        if out.exists() and out.samefile(path):
            raise InputError(f"--out would overwrite {path}")
    if not out.parent.is_dir():
        raise InputError(f"--out: there is no folder {out.parent}")


def _judge(defense: str, sets: Sequence[str], history_file: Path | None) -> "Decides":
    from fedmast import history as histories
    from fedmast.judge import Judge
    from fedmast.plus.judge import PlusJudge, PlusRules
    from fedmast.rules import Rules
    from grids.schema import assigned

    is_plus = match(defense, ("fedmast", "fedmast-plus"), "defense") == "fedmast-plus"
    values = assigned(PlusRules if is_plus else Rules, sets)
    settled = values.keys() & {"history", "baseline"}
    if settled:
        raise InputError(f"--set {min(settled)}: the recorded features settle it; --history gives a frozen history")
    history = histories.read(history_file) if history_file else histories.History()
    if not is_plus:
        return Judge(Rules(**values), history)
    try:
        return PlusJudge.start(PlusRules(**values), history)
    except ValueError as error:
        raise InputError(f"{history_file}: {error}") from None


def _read_updates(path: Path) -> "pa.Table":
    import pyarrow as pa
    import pyarrow.parquet as pq

    from fl.files import check_format
    from orchestrator.store import rows

    try:
        table = pq.ParquetFile(path, page_checksum_verification=True).read()
    except (pa.ArrowException, OSError) as error:
        raise DamagedFileError(f"{path} is damaged, or not a Parquet file: {error}") from None
    metadata = table.schema.metadata or {}
    check_format(int(metadata.get(rows.FORMAT_KEY, 1)), path)
    return table
