"""`fedmast replay`."""

from pathlib import Path
from typing import Annotated

import typer

from fl.errors import DamagedFileError, InputError, match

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
    import pyarrow as pa
    import pyarrow.parquet as pq

    from fedmast import history as histories
    from fedmast import replay as replaying
    from fedmast.judge import Judge
    from fedmast.plus.judge import PlusJudge, PlusRules
    from fedmast.rules import Rules
    from fl.files import check_format, write_bytes
    from grids.schema import assigned
    from orchestrator.store import rows

    for path in filter(None, (updates, history)):
        if not path.is_file():
            raise InputError(f"{path} is not a file")
        if out.exists() and out.samefile(path):
            raise InputError(f"--out would overwrite {path}")
    if not out.parent.is_dir():
        raise InputError(f"--out: there is no folder {out.parent}")
    plus = match(defense, ("fedmast", "fedmast-plus"), "defense") == "fedmast-plus"
    values = assigned(PlusRules if plus else Rules, sets or ())
    if settled := values.keys() & {"history", "baseline"}:
        raise InputError(f"--set {min(settled)}: the recorded features settle it; --history gives a frozen history")
    start = histories.read(history) if history else histories.History()
    try:
        judge = PlusJudge.start(PlusRules(**values), start) if plus else Judge(Rules(**values), start)
    except ValueError as error:
        raise InputError(f"{history}: {error}") from None
    try:
        recorded = pq.ParquetFile(updates, page_checksum_verification=True).read()
    except (pa.ArrowException, OSError) as error:
        raise DamagedFileError(f"{updates} is damaged, or not a Parquet file: {error}") from None
    check_format(int((recorded.schema.metadata or {}).get(rows.FORMAT_KEY, 1)), updates)
    try:
        decisions = replaying.replay(recorded, judge)
    except InputError as error:
        raise InputError(f"{updates}: {error}") from None
    write_bytes(out, rows.to_parquet(decisions))
    print(f"Accepted {sum(decisions['accepted'].to_pylist()):,} of {len(decisions):,} updates; wrote {out}")
