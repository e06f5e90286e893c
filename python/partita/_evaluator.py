"""Evaluation of a module that `eval()` changes in more than its dropout and batch norms."""

from typing import Any

from partita._capture.module_state import ModuleState
from partita._capture.outline import acts_as_in_training, draws, outline_of
from partita._capture.trace import Trace
from partita._launch import Launch, build
from partita._module_job import ModuleJob, options_for_module
from partita._plan import Plan
from partita._ports import LabelledPorts, Ports
from partita._ranks import Ranks, StepResult
from partita._weights import ModuleWeights

_KEPT_OPTIONS = (
    "cluster",
    "target",
    "cuda_arch",
    "memory_limit",
    "disable",
    "time_limit",
)
_OF_AN_ADAPTER = ("adapter", "lora_rank", "lora_alpha", "lora_targets", "lora_modules_to_save")


class Evaluator:
    """A second program, of the module in eval mode. It is compiled when it is first needed."""

    def __init__(self, job: ModuleJob, weights: ModuleWeights, plan: Plan, launch: Launch) -> None:
        self._call, self._trained, self._launch = job.call, weights, launch.for_inference()
        self._outline = job.outline
        self._options = {name: job.request.options.get(name) for name in _KEPT_OPTIONS}
        self._options |= {"devices": plan.devices, "target": job.native.target}
        self._options |= {name: plan.facts.get(name) or None for name in _OF_AN_ADAPTER}
        self._options["dtype"] = plan.facts["dtype"]
        training = plan.facts["training"]
        self._loss_options = {name: training[name] for name in ("loss", "loss_output")}
        self._options["quantize"] = plan.facts.get("quantize")
        # Inference would round every weight but an adapter's, and a step only the frozen ones.
        has_adapter = self._options["adapter"] or self._options["lora_rank"]
        self._must_freeze = self._options["quantize"] not in (None, "none") and not has_adapter
        if self._must_freeze:
            self._loss_options |= {name: training.get(name) for name in ("freeze", "trainable")}
        self._loss = None
        if job.call.loss is None and training["loss"] != "output":
            self._loss = training["loss"]
            self._options |= {"optimizer": "sgd", "loss_output": training["loss_output"]}
        self._output = training["loss_output"]
        self._is_needed = True if training["optimizer"] == "none" else None
        self._running: tuple[Ranks, Ports, ModuleWeights] | None = None
        self._runs_a_step = False
        self.is_stale = True

    def is_needed(self) -> bool:
        """If not, the training step can evaluate."""
        if self._is_needed is None:
            graph = self._trace(trains=True).graph
            self._is_needed = outline_of(graph) != self._outline or acts_as_in_training(graph)
        return self._is_needed

    def evaluate(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> StepResult:
        self._running = self._running or self._start()
        ranks, ports, weights = self._running
        if self.is_stale:
            weights.write(self._trained.read())
            self.is_stale = False
        inputs = ports.inputs_of(args, kwargs)
        inputs = {port.name: inputs[port.name] for port in ranks.inputs if port.name in inputs}
        if ranks.trains:
            return ranks.evaluate(inputs)
        if self._runs_a_step:
            return StepResult(0, ranks.run(inputs, 1)["loss"].item())
        return StepResult(0, ranks.run(inputs)[self._output or ranks.outputs[0].name].item())

    def close(self) -> None:
        if self._running is not None:
            self._running[0].close()

    def _trace(self, *, trains: bool) -> Trace:
        model = self._call.model
        with ModuleState(model):
            # Not `eval()`, which some modules override to change their weights.
            for module in model.modules():
                module.training = False
            return self._call.trace(trains=trains)

    def _start(self) -> tuple[Ranks, Ports, ModuleWeights]:
        request = options_for_module(self._loss, self._options)
        trace = self._trace(trains=request.trains)
        if self._must_freeze or draws(trace.graph) or acts_as_in_training(trace.graph):
            # A step without an optimizer does just what the graph says, and changes nothing.
            self._runs_a_step = True
            options = self._options | self._loss_options | {"optimizer": "none"}
            request = options_for_module(self._loss_options["loss"], options)
            trace = self._trace(trains=True)
        trace.graph.keep_loadable(self._trained.held)
        job = ModuleJob(self._call, request, builds=True, trace=trace)
        ports = LabelledPorts(job.ports) if self._loss else job.ports
        with self._launch.starting(build(job.native, request)) as ranks:
            return ranks, ports, ModuleWeights(ranks, job)
