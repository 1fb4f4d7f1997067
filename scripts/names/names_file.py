"""What the recipes share: the inventory of NICs that they start from, and the file that they write."""

import argparse
import csv
import io
import os
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

Row = dict[str, str]

COLUMNS = ["address", "host", "nic", "rail", "switch", "port", "rack", "job"]
MAX_NAME_CHARS = 253


def warn(message: str) -> None:
    print(f"{Path(sys.argv[0]).name}: {message}", file=sys.stderr)


def plain(name: str) -> str:
    """Users choose their jobs' names, and none may spoil the file or be a spreadsheet's formula."""
    return re.sub(r"^\W|[^\w./+-]", "_", name)[-MAX_NAME_CHARS:].lstrip("+-")


def read_inventory(path: Path) -> list[Row]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = [[cell.strip() for cell in line] for line in csv.reader(file)]
    header, *lines = [line for line in lines if any(line) and not line[0].startswith("#")] or [[]]
    header = [heading.lower() for heading in header]
    if not {"address", "host"} <= set(header):
        raise ValueError(f"{path} must start with headings such as {','.join(COLUMNS[:-1])}")
    if others := [heading for heading in header if heading and heading not in COLUMNS]:
        warn(f"left out the inventory's columns {others}; it takes {','.join(COLUMNS)}")
    rows = [dict(zip(header, line, strict=False)) for line in lines]
    return [{column: row.get(column, "") for column in COLUMNS} for row in rows]


def set_jobs(rows: list[Row], job_of_host: dict[str, str]) -> None:
    jobs = {host.lower(): job for host, job in job_of_host.items()}
    for row in rows:
        row["job"] = jobs.get(row["host"].lower(), row["job"])
    if missing := sorted(jobs.keys() - {row["host"].lower() for row in rows}):
        warn(f"{len(missing)} nodes with jobs are not in the inventory, such as {missing[0]}")


def write(path: Path, rows: list[Row]) -> None:
    """By a rename, so that rocetap never reads a part of it."""
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".names-") as directory:
        with (new := Path(directory, path.name)).open("w", encoding="utf-8") as file:
            file.write(text.getvalue())
            file.flush()
            os.fsync(file.fileno())
        new.chmod(path.stat().st_mode if path.exists() else 0o644)
        if path.exists() and path.stat().st_gid != new.stat().st_gid:
            os.chown(new, -1, path.stat().st_gid)
        new.replace(path)


def main(description: str | None, add_names: Callable[[list[Row], str], None]) -> None:
    """`add_names` is given the inventory's rows to change, and standard input."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("inventory", type=Path, help=f"CSV with the columns {','.join(COLUMNS[:-1])}")
    parser.add_argument("names_file", type=Path, help="the file to write")
    args = parser.parse_args()
    try:
        if args.inventory.resolve() == args.names_file.resolve():
            raise ValueError("the inventory must be another file, or it would keep jobs that have ended")
        rows = read_inventory(args.inventory)
        add_names(rows, sys.stdin.buffer.read().decode(errors="replace"))
        write(args.names_file, rows)
    except (OSError, ValueError, csv.Error) as error:
        warn(f"{args.names_file} is unchanged: {error}")
        sys.exit(1)
