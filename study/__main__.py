"""`python -m study`, from the root of the repository. Run a command again to resume it."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from multiprocessing.pool import ThreadPool
from pathlib import Path

from reflect_r1.cli.flags import within
from reflect_r1.cli.running import reporting_mistakes
from reflect_r1.evaluation.tables import Table, markdown
from reflect_r1.files import write_figure, write_json, write_whole
from reflect_r1.resumable import locked
from study.curves import study_figures
from study.footage import footage_table, run_footage
from study.measures import headline_rows, read_seed
from study.plan import read_plan
from study.report import study_tables
from study.seed import run_seed


def main(argv: Sequence[str] | None = None) -> None:
    parser = ArgumentParser("python -m study", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    command = commands.add_parser("world", help="every variant and control in the demo world, for each seed")
    command.add_argument("--plan", type=Path, default=Path("configs/study/study.yaml"))
    command.add_argument("--seeds", type=within(int, 0), nargs="+", help="instead of the plan's")
    command.add_argument("--jobs", type=within(int, 1), default=2, help="seeds at once, each on one thread")
    command.add_argument("--output_dir", type=Path, default=Path("runs/study"))
    command.set_defaults(run=_world)

    command = commands.add_parser("footage", help="SmolVLM2-256M on videos spliced from real clips")
    command.add_argument("clips", type=Path, help="the folder of the clips")
    command.add_argument("--labels", type=Path, default=Path("study/labels"), help="has sft, rl and test.jsonl")
    command.add_argument("--bf16", action="store_true", help="train in it; far slower on a CPU that lacks it")
    command.add_argument("--output_dir", type=Path, default=Path("runs/footage"))
    command.set_defaults(run=_footage)

    args = parser.parse_args(argv)
    with reporting_mistakes():
        tables = markdown(args.run(args))
        with write_whole(args.output_dir / "tables.md") as file:
            print(tables, file=file)
        print(tables)


def _world(args: Namespace) -> list[Table]:
    plan, output = read_plan(args.plan), args.output_dir
    folders = {seed: output / f"seed{seed}" for seed in args.seeds or plan.seeds}
    os.environ["OMP_NUM_THREADS"] = "1"  # a model this small gains little from more, and --jobs then changes no result

    def run(seed: int) -> None:
        with locked(folders[seed], "study"):
            run_seed(plan, seed, folders[seed])

    with ThreadPool(args.jobs) as pool:
        pool.map(run, folders, chunksize=1)

    rows = [row for seed, folder in folders.items() for row in read_seed(plan, seed, folder)]
    write_json(headline_rows(rows), output / "study.json")
    write_json(rows, output / "study_details.json")
    for name, figure in study_figures(plan, list(folders.values())).items():
        write_figure(figure, output / f"{name}.png")
    return study_tables(rows)


def _footage(args: Namespace) -> list[Table]:
    with locked(args.output_dir, "study"):
        figures = run_footage(args.clips, args.labels, args.output_dir, args.bf16)
    write_json(figures, args.output_dir / "footage.json")
    return [footage_table(figures)]


if __name__ == "__main__":
    main()
