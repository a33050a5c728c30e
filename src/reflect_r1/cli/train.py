"""`train_sft.py` and `train_sdgrpo.py`: a YAML recipe and flags in, a checkpoint out."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from reflect_r1.backbones.loading import load_backbone, resolve_protocol
from reflect_r1.cli.output_dir import earlier_results, refuse_own_start, remove
from reflect_r1.cli.recipes import ScriptArguments, SDGRPOScriptArguments, parse_recipe
from reflect_r1.cli.running import progress_to_stderr, reporting_mistakes
from reflect_r1.errors import UserError
from reflect_r1.files import refuse_overwrite
from reflect_r1.protocol.imports import import_named
from reflect_r1.synthesis.filtering import Rule
from reflect_r1.synthesis.synthesize import scripted_job, write_traces
from reflect_r1.training.checkpoints import find_checkpoint, wants_resume
from reflect_r1.training.config import ReflectSFTConfig, SDGRPOConfig
from reflect_r1.training.data import TRACE_FORMATS, checked_questions, formats_of
from reflect_r1.training.dry_run import describe_run
from reflect_r1.training.reward_functions import user_weights
from reflect_r1.training.run_inputs import read_inputs
from reflect_r1.training.sdgrpo_trainer import SDGRPOTrainer
from reflect_r1.training.sft_trainer import ReflectSFTTrainer


def sft(argv: Sequence[str] | None = None) -> None:
    with reporting_mistakes():
        script, args = parse_recipe(ScriptArguments, ReflectSFTConfig, argv)
        _run(ReflectSFTTrainer, script, args)


def sdgrpo(argv: Sequence[str] | None = None) -> None:
    with reporting_mistakes():
        script, args = parse_recipe(SDGRPOScriptArguments, SDGRPOConfig, argv)
        user_weights(script.reward_funcs, args.reward_weights)
        _run(SDGRPOTrainer, script, args, reward_funcs=[import_named(path) for path in script.reward_funcs])


def _as_traces(script: ScriptArguments, args: Any) -> list[str]:
    """Questions get traces from the scripted teacher. They stay in the output folder, for a resumed run to find."""
    files = list(script.dataset_name)
    for place, format in enumerate(formats_of(files, args.dataset_format, "traces")):
        if format in TRACE_FORMATS:
            continue
        if script.dry_run:
            raise UserError("--dry_run needs traces. Write them with `reflect-r1 data synthesize`, and name those.")
        protocol = resolve_protocol(script.model_name_or_path, args.protocol, default="paper")
        questions = checked_questions(files[place], args.video_root, [format])
        output = Path(args.output_dir) / f"traces{place}.jsonl"
        job = scripted_job(output, protocol, None, args.seed, "overwrite" if script.overwrite_output_dir else "resume")
        with progress_to_stderr():
            write_traces(questions, protocol, job, Rule(seed=args.seed))
        args.distributed_state.wait_for_everyone()
        files[place] = str(output)
    args.dataset_format = None
    return files


def _run(trainer_class: Any, script: ScriptArguments, args: Any, **kwargs: Any) -> None:
    model, output_dir = script.model_name_or_path, Path(args.output_dir)
    options = {"args": args, "train_dataset": script.dataset_name, **script.configure(args)}
    options["processing_class"] = load_backbone(model).processor
    refuse_own_start(model, output_dir)
    resuming = wants_resume(args.resume_from_checkpoint)
    checkpoint = find_checkpoint(args.resume_from_checkpoint, output_dir)
    earlier = earlier_results(output_dir, resuming, checkpoint)
    if earlier and not script.overwrite_output_dir:
        refuse_overwrite(earlier[0], "--overwrite_output_dir", "" if resuming else "--resume_from_checkpoint")

    if trainer_class is ReflectSFTTrainer:
        options["train_dataset"] = _as_traces(script, args)

    if script.dry_run:
        lines = describe_run(read_inputs(model, **options), args)
        lines |= {"resumes from": str(checkpoint)} if checkpoint else {}
        report = "\n".join(f"{label + ':':26}{line}" for label, line in lines.items())
    else:
        with progress_to_stderr():
            trainer = trainer_class(model, **options, **kwargs)
            if checkpoint:
                trainer.check_resumable(checkpoint)
            with args.main_process_first(local=args.save_on_each_node):
                remove(earlier if args.should_save else [])
            trainer.train(resume_from_checkpoint=checkpoint or resuming)
            trainer.save_model()
            trainer.save_state()
        report = f"Saved the model and its protocol to {output_dir}"
    if args.process_index == 0:
        print(report)
    args.distributed_state.wait_for_everyone()
    args.distributed_state.destroy_process_group()
