"""Times the step in PyTorch, and gives each kernel to the module call that it worked for."""

import bisect
import copy
import statistics
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile, record_function

from .calls import Call, watch_calls
from .subject import Subject

MARK = "netlap.call:"
STEP = "netlap.step"
UPDATE = "netlap.update"
BACKWARD = "autograd::engine::evaluate_function"
PROFILED_STEPS = 4

Place = tuple[Call, str]  # and the phase


def make_step(subject: Subject, loss_scale: float) -> Callable[[], None]:
    inputs = subject.fresh_inputs()
    optimizer = subject.fresh_optimizer()
    trained = [parameter for parameter in subject.model.parameters() if parameter.requires_grad]
    scaler = torch.amp.GradScaler(subject.device.type, loss_scale, enabled=loss_scale != 1)

    def step() -> None:
        outputs = subject.forward(inputs)
        if not subject.training:
            return
        scaler.scale(outputs[-1]).backward(inputs=trained)
        with record_function(UPDATE):
            if optimizer:
                scaler.step(optimizer)
                scaler.update()
            for parameter in trained:
                parameter.grad = None

    return step


def wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def time_step(step: Callable[[], None], device: torch.device, seconds: float) -> dict[str, float]:
    """Milliseconds a step. On a GPU several run back to back, as they would in a loop."""
    repeats = 3 if device.type == "cuda" else 1

    def sample_for(duration: float) -> list[float]:
        samples: list[float] = []
        deadline = time.perf_counter() + duration
        while not samples or time.perf_counter() < deadline:
            wait_for(device)
            start = time.perf_counter()
            for _ in range(repeats):
                step()
            wait_for(device)
            samples.append((time.perf_counter() - start) * 1e3 / repeats)
        return sorted(samples)

    sample_for(seconds / 2)
    samples = sample_for(seconds)
    p95 = samples[int(0.95 * len(samples))]
    return {"median": statistics.median(samples), "min": samples[0], "p95": p95}


def time_kernels(step: Callable[[], None], subject: Subject) -> dict[Place, list[dict[str, Any]]]:
    """On the CPU, PyTorch's operators stand in for kernels."""
    on_gpu = subject.device.type == "cuda"
    calls: dict[str, Call] = {}
    ranges: list[Any] = []

    def enter(call: Call) -> None:
        label = f"{MARK}{call.number}:{call.module}"
        calls[label] = call
        ranges.append(record_function(label).__enter__())

    def leave(_call: Call, _output: Any) -> None:
        ranges.pop().__exit__(None, None, None)

    activities = [ProfilerActivity.CPU, *([ProfilerActivity.CUDA] if on_gpu else [])]
    with warnings.catch_warnings(), watch_calls(subject.model, enter, leave):
        warnings.simplefilter("ignore")
        with profile(activities=activities) as profiler:
            for _ in range(PROFILED_STEPS):
                with record_function(STEP):
                    step()
            wait_for(subject.device)

    return median_kernels(profiler.events(), calls, on_gpu)


def median_kernels(
    events: list[Any], calls: dict[str, Call], on_gpu: bool
) -> dict[Place, list[dict[str, Any]]]:
    """The first step is left out, since the profiler's own start slows it."""
    placed = list(place_events(events, calls))
    starts = [event.time_range.start for event, _ in placed if event.name == STEP][1:]
    times: dict[Place, dict[str, list[float]]] = defaultdict(dict)
    for event, place in placed:
        step = bisect.bisect_right(starts, event.time_range.start) - 1
        for name, microseconds in work_of(event, on_gpu) if step >= 0 else []:
            times[place].setdefault(name, [0] * len(starts))[step] += microseconds / 1e3

    def slowest_first(own: dict[str, list[float]]) -> list[dict[str, Any]]:
        medians = sorted(((statistics.median(ms), name) for name, ms in own.items()), reverse=True)
        return [{"name": name, "ms": ms} for ms, name in medians]

    return {place: slowest_first(own) for place, own in times.items()}


def time_compiled(
    subject: Subject, compiled: Callable[..., Any], loss_scale: float, seconds: float
) -> dict[str, Any]:
    """Compiled kernels belong to no one module, so only a GPU's sum of them is taken."""
    subject = copy.copy(subject)
    subject.call = compiled
    with subject.undone():
        step = make_step(subject, loss_scale)
        for _ in range(3):  # compiles, and may record a CUDA graph
            step()
        times: dict[str, Any] = {"step_ms": time_step(step, subject.device, seconds)}
        if subject.device.type == "cuda":
            with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as profiler:
                step()
                wait_for(subject.device)
            on_gpu = [
                e for e in profiler.events() if e.device_type == torch.autograd.DeviceType.CUDA
            ]
            times["kernel_ms"] = sum(event.device_time for event in on_gpu) / 1e3
    return times


def work_of(event: Any, on_gpu: bool) -> list[tuple[str, float]]:
    if not on_gpu:
        return [(event.name, event.self_cpu_time_total)] if event.name.startswith("aten::") else []
    ranges = (MARK, STEP, UPDATE, "Optimizer.")  # these are mirrored on the GPU's timeline
    return [(k.name, k.duration) for k in event.kernels if not k.name.startswith(ranges)]


def place_events(events: list[Any], calls: dict[str, Call]) -> Iterator[tuple[Any, Place]]:
    """A backward function has the sequence number of the forward operator that made it."""
    makers: dict[int, Call] = {}
    places: dict[int, Place] = {}
    latest = Call("")
    on_host = [event for event in events if event.device_type == torch.autograd.DeviceType.CPU]
    for event in sorted(on_host, key=lambda e: (e.time_range.start, -e.time_range.end)):
        place = places.get(id(event.cpu_parent), (Call(""), "forward"))
        if event.name == UPDATE:
            place = (Call(""), "update")
        elif event.name.startswith(BACKWARD):
            # Accumulating a weight's gradient has no number, and follows the function that made it.
            latest = makers.get(event.sequence_nr, latest)
            place = (latest, "backward")
        elif place[1] == "forward":
            place = (calls.get(event.name, place[0]), "forward")
            if event.sequence_nr >= 0:
                makers[event.sequence_nr] = place[0]
        places[id(event)] = place
        yield event, place
