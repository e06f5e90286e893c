"""Prepares the data, and then calls `partita compile`, `train` and `checkpoint export`."""

import json
import os
import sys
import tempfile
from argparse import Namespace
from collections.abc import Sequence
from contextlib import closing
from datetime import date
from pathlib import Path

from partita._compiler import run_interruptibly
from partita._errors import Error
from partita._hub import resolve_adapter, resolve_model
from partita._native import compiler
from partita._text.model_files import read_object, read_text
from partita._tune.commands import Commands, Ended
from partita._tune.documents import count_of
from partita._tune.job import Job, plan_options
from partita._tune.logs import Logs
from partita._tune.options import Words, parse, words_for_compiler
from partita._tune.preparation import EVALUATION, TRAINING, prepare
from partita._tune.records import check_file
from partita._tune.rows import files_in
from partita._tune.run_folder import RunFolder, open_run

_REFUSED, _FAILED = 2, 3


def main(words: Sequence[str]) -> int:
    commands = Commands()
    try:
        options = parse(words)
        for path in options.data + options.eval_data:
            check_file(path)
        model = resolve_model(options.model).absolute()
        if not model.is_dir():
            raise Error(f"{options.model}: is no Hugging Face folder or hub name")
        if adapters := options.plan.get("--adapter"):
            options.plan["--adapter"] = [str(resolve_adapter(one).absolute()) for one in adapters]
        plan = plan_options(model, options)
        if options.dry_run:
            _show(model, options, plan)
        else:
            with open_run(options.output.absolute(), options.overwrite) as run:
                commands.inherited.append(run.lock)
                _tune(commands, model, options, plan, run)
    except Ended as ended:
        return ended.status
    except (Error, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return _REFUSED if isinstance(error, Error) else _FAILED
    return 0


def _note(line: str) -> None:
    print(f"note: {line}", file=sys.stderr, flush=True)


def _show(model: Path, options: Namespace, plan: Words) -> None:
    with tempfile.TemporaryDirectory(prefix="partita-") as scratch:
        data = prepare(model, options, date.today(), Path(scratch, "rows"), _note)
    job = Job.of(options, plan, data, {})
    example = data.example.encode(sys.stdout.encoding, "backslashreplace")
    print("The first document, with what is learnt in [[ ]]:\n")
    print(example.decode(sys.stdout.encoding), end="\n\n")
    print(f"{count_of(job.steps, 'step')} of {count_of(job.batch, 'row')}\n", flush=True)
    # `partita plan` would assume an H100, and not look at this machine.
    planned = run_interruptibly(
        lambda: compiler.Job(compiler.Source(model), job.plan, True, _note).plan()
    )
    print(planned.summary(), end="")


def _tune(commands: Commands, model: Path, options: Namespace, plan: Words, run: RunFolder) -> None:
    for source in (model, *map(Path, plan.get("--adapter", []))):
        run.require_outside(source)
    run.require_replaceable(run.adapter, run.model, run.program)
    # The file may change during the run, or lie in an export that the run replaces.
    template = read_text(options.chat_template) if options.chat_template else None
    data = prepare(model, options, run.started, run.draft_of(run.rows), _note)
    job = Job.of(options, plan, data, run.earlier)
    identity = {"MODEL": _name_of(options.model)} | job.identity
    run.require_same(identity)
    done = 0
    if run.resumes:
        done = json.loads(commands.output_of("checkpoint", "show", run.checkpoint, "--json"))[
            "step"
        ]

    if done < job.steps:
        words = words_for_compiler(job.plan)
        commands.output_of("compile", model, "-o", run.draft_of(run.program), *words)
        if not run.resumes:
            run.begin(identity)
        run.accept(run.program)
        run.accept(run.rows)
        _train(commands, options, job, run, done)
    else:
        _note(f"the run has already reached step {done}; raise --epochs or --steps to go on")
    _export(commands, options, run, template)


def _name_of(model: str) -> str:
    return os.path.abspath(model) if os.path.lexists(model) else model


def _train(commands: Commands, options: Namespace, job: Job, run: RunFolder, done: int) -> None:
    summary = compiler.Plan.read(run.program / "plan.strategy").summary()
    _note(summary.partition("\n\n")[0])
    resuming = f", resuming after step {done}" if run.resumes else ""
    _note(f"{count_of(job.steps, 'step')} of {count_of(job.batch, 'row')}{resuming}")

    command: list[object] = ["train", run.program]
    command += ["--timeout", options.timeout] if options.timeout else []
    command += ["--deterministic"] if options.deterministic else []
    with closing(Logs(run, done, options.tensorboard)) as logs:
        if (run.rows / EVALUATION).exists():
            command += ["--eval-data", *files_in(run.rows / EVALUATION)]
            if not run.resumes:
                commands.follow([*command, "--steps", 0], logs.take)
        command += ["--data", *files_in(run.rows / TRAINING), "--log", run.log]
        command += ["--save", run.checkpoint, "--resume-if-present", run.checkpoint]
        command += [word for flag, values in job.training.items() for word in (flag, *values)]
        try:
            commands.follow(command, logs.take)
        except Ended as ended:
            if ended.status > 128:
                without = ", without --overwrite," if options.overwrite else ""
                _note(f"the same command{without} resumes the run")
            raise


def _export(commands: Commands, options: Namespace, run: RunFolder, template: str | None) -> None:
    export = ["checkpoint", "export", run.checkpoint, "-o"]
    if not options.full:
        commands.output_of(*export, run.draft_of(run.adapter))
        # PEFT's AutoPeftModel loads the base by this name, and the hub shows it.
        config = run.draft_of(run.adapter) / "adapter_config.json"
        named = read_object(config) | {"base_model_name_or_path": _name_of(options.model)}
        config.write_text(json.dumps(named, indent=2) + "\n")
        _publish(options, run, run.adapter, "the adapter", template)
    # A model that was merged before must not be left behind its adapter.
    if options.full or options.merge or run.model.exists():
        commands.output_of(*export, run.draft_of(run.model), *([] if options.full else ["--merge"]))
        _publish(options, run, run.model, "the tuned model", template)


def _publish(
    options: Namespace, run: RunFolder, folder: Path, what: str, template: str | None
) -> None:
    if template is not None:
        run.add_to_draft(folder, "chat_template.jinja", template)
    run.require_replaceable(folder)
    run.accept(folder)
    print(f"Wrote {what} to {options.output / folder.name}", flush=True)
