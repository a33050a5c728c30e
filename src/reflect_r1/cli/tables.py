"""`reflect-r1 tables`."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from reflect_r1.errors import UserError
from reflect_r1.evaluation.tables import WRITERS, Table
from reflect_r1.files import check_outputs, write_figure, write_whole


def add_commands(commands: Any) -> None:
    command = commands.add_parser("tables", help="the paper's tables and figures, from results and training logs")
    command.add_argument("runs", nargs="+", type=Path, metavar="RUN_DIR", help="searched at any depth")
    command.add_argument("--format", choices=WRITERS, default="markdown", help="of what is printed")
    choice = command.add_mutually_exclusive_group()
    choice.add_argument("--table", type=int, nargs="+", choices=range(1, 6), help="only these of the paper's")
    choice.add_argument("--compare", action="store_true", help="compare two results, question by question")
    command.add_argument("--output_dir", type=Path, help="write each table in every format there, and the figures")
    command.add_argument("--overwrite", action="store_true", help="replace such files if they exist")
    command.set_defaults(run=_tables)


def _tables(args: Namespace) -> None:
    from reflect_r1.evaluation.comparison import comparison_tables
    from reflect_r1.evaluation.paper_tables import paper_tables
    from reflect_r1.evaluation.results import find_results, find_training_logs
    from reflect_r1.evaluation.summary import summary_tables

    figures = {}
    if args.compare:
        if len(args.runs) != 2:
            raise UserError("--compare takes two folders, each an --output_dir of evaluate.py.")
        tables = [table for table in comparison_tables(*args.runs) if table.rows]
    else:
        results, logs = find_results(args.runs), find_training_logs(args.runs)
        if not (results or logs):
            raise UserError(f"There is no metrics.json and no SD-GRPO log in {', '.join(map(str, args.runs))}.")
        tables = [table for number, table in enumerate(paper_tables(results), 1) if number in (args.table or [number])]
        if not args.table:
            tables += summary_tables({f"{it.name} on {it.data_name}": it.metrics for it in results})
        if args.output_dir:
            from reflect_r1.evaluation.figures import paper_figures

            figures = paper_figures(results, logs)
    if args.output_dir:
        _write(tables, figures, args.output_dir, args.overwrite)
    print(WRITERS[args.format][0](tables))


def _write(tables: list[Table], figures: dict[str, Any], folder: Path, overwrite: bool) -> None:
    texts = {folder / f"{it.name}{suffix}": write([it]) for it in tables for write, suffix in WRITERS.values()}
    pictures = {folder / f"{name}{suffix}": it for name, it in figures.items() for suffix in (".png", ".pdf")}
    check_outputs([*texts, *pictures], [], overwrite)
    for path, text in texts.items():
        with write_whole(path) as file:
            print(text, file=file)
    for path, figure in pictures.items():
        write_figure(figure, path)
    print(f"Wrote {len(tables)} table(s) and {', '.join(figures) or 'no figure'} to {folder}", file=sys.stderr)
