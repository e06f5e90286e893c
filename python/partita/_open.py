"""Starts a compiled folder's ranks, and gives them as a Program or a Trainer."""

from typing import TYPE_CHECKING

from partita._launch import Launch, PathLike, plan_of
from partita._ports import LabelledPorts, NamedPorts
from partita._program import Program
from partita._ranks import Folder
from partita._trainer import Trainer
from partita._weights import ModuleWeights, NamedWeights

# What captures modules takes seconds to import, and a folder needs none of it.
if TYPE_CHECKING:
    from partita._module_job import ModuleJob


def open_module(job: "ModuleJob", folder: Folder | PathLike, launch: Launch) -> Program | Trainer:
    from partita._evaluator import Evaluator

    with launch.starting(folder) as ranks:
        plan, weights = plan_of(ranks, job.name), ModuleWeights(ranks, job)
        if not job.request.trains:
            return Program(ranks, job.ports, weights, plan)
        ports = (
            job.ports if plan.facts["training"]["loss"] == "output" else LabelledPorts(job.ports)
        )
        return Trainer(ranks, ports, weights, plan, Evaluator(job, weights, plan, launch))


def open_folder(folder: Folder | PathLike, title: str, launch: Launch) -> Program | Trainer:
    with launch.starting(folder) as ranks:
        plan = plan_of(ranks, title)
        kind = Trainer if "training" in plan.facts else Program
        ports = NamedPorts({port.name: port.is_optional for port in ranks.inputs})
        return kind(ranks, ports, NamedWeights(ranks), plan)
