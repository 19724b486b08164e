"""Which instances the workers should hold: one for each core and device, as far as memory goes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from edged.engines.contract import CPU
from edged.serving.budget import Budget
from edged.serving.ipc.messages import ModelSource, Placement, Stack
from edged.serving.models.health import EngineHealth
from edged.serving.models.model import Endpoint, ServedModel
from edged.serving.trials.result import TrialResult


@dataclass(frozen=True)
class InstanceSpec:
    """The runners of one endpoint that one lane at a time can use."""

    endpoint: Endpoint
    result: TrialResult
    placement: Placement
    stacks: tuple[Stack, ...]
    copy: int = 0
    is_wide: bool = False  # it takes all cores, for a request that has the machine to itself
    variants_held: int = 0

    @property
    def source(self) -> ModelSource:
        """With only the variants that have passed on this placement."""
        source, passed = (
            self.endpoint.source,
            {each.name for each in self.result.variants if not each.failure},
        )
        return replace(source, variants=tuple(each for each in source.variants if each.name in passed))

    @property
    def memory(self) -> int:
        variants = sorted((each.memory for each in self.result.variants), reverse=True)
        return sum(stack.memory for stack in self.stacks) + sum(variants[: self.variants_held])

    @property
    def health(self) -> EngineHealth:
        return self.endpoint.health[self.result]

    @property
    def has_more_threads(self) -> bool:
        """Than the placement that was chosen."""
        return self.placement.threads > self.result.placement.threads

    @property
    def trial_seconds(self) -> float:
        """Of one row."""
        return self.result.wide.seconds if self.result.wide and self.has_more_threads else self.result.seconds

    def width(self, budget: Budget) -> int:
        """How many of its kind can run at once."""
        assert self.result.device is not None
        is_cpu = self.placement.device == CPU
        return budget.cores // self.placement.threads if is_cpu else max(self.result.device.lanes, 1)


@dataclass(frozen=True)
class Loan:
    """What a trial needs the workers to give up."""

    memory: int = 0
    paused: ServedModel | None = None  # may be unloaded for it, while its requests wait
    device: str = ""  # one that only one process can open


@dataclass(frozen=True)
class Plan:
    instances: list[InstanceSpec]  # in the order to load them
    decode_bytes: int  # what they leave for decoding large pictures


def least_memory(endpoints: Iterable[Endpoint]) -> int:
    return sum(endpoint.choices()[0].stacks[0].memory for endpoint in endpoints)


def plan(models: Sequence[ServedModel], loaded: Iterable[InstanceSpec], budget: Budget, loan: Loan) -> Plan:
    """`models` are in order of arrival, and hold an old version for as long as it still serves."""
    newest = {model.default.name: model for model in models}.values()
    steady = _steady([endpoint for model in newest for endpoint in model.runnable], budget)
    wanted, serving = _by_endpoint(steady), _by_endpoint(spec for spec in loaded if not spec.health.fault)
    for endpoint in (endpoint for model in models for endpoint in model.runnable if endpoint not in wanted):
        wanted[endpoint] = serving[endpoint] or [_smallest(endpoint, endpoint.choices()[0])]
    # Until a model's new engine is warm, an instance of the old one goes on serving.
    stand_ins = [
        serving[e][0] for e, specs in wanted.items() if serving[e] and set(specs).isdisjoint(serving[e])
    ]

    # The oldest version of each model has a right to one instance. The rest come in order, while they fit.
    oldest = {model.default.name: model for model in reversed(models)}.values()
    entitled = {wanted[e][0] for model in oldest if model is not loan.paused for e in model.runnable}
    room = budget.for_models - loan.memory - sum(spec.memory for spec in entitled)
    firsts, others = (specs[0] for specs in wanted.values()), (s for each in wanted.values() for s in each)
    instances = []
    for spec in dict.fromkeys((*firsts, *stand_ins, *steady, *others)):
        if spec.placement.device != loan.device and (spec in entitled or spec.memory <= room):
            room -= 0 if spec in entitled else spec.memory
            instances.append(spec)
    return Plan(instances, max(budget.for_models - sum(spec.memory for spec in steady), 0))


def _steady(endpoints: Sequence[Endpoint], budget: Budget) -> list[InstanceSpec]:
    """With no trial or swap under way: every model's first instance, then further ones in turn."""
    # While a runner loads, its file is in memory too.
    loading = max((endpoint.reading.snapshot.size for endpoint in endpoints), default=0)
    spare = budget.for_models - max(budget.for_pictures, loading) - least_memory(endpoints)

    def affords(memory: int) -> bool:
        nonlocal spare
        if memory > spare:
            return False
        spare -= memory
        return True

    def first(endpoint: Endpoint, result: TrialResult) -> InstanceSpec:
        may_stack = affords(sum(stack.memory for stack in result.stacks[1:]))
        spec = replace(_smallest(endpoint, result), stacks=result.stacks if may_stack else result.stacks[:1])
        # Before further copies: loading a variant again takes as long as many runs.
        for held in range(1, sum(not each.failure for each in result.variants) + 1):
            if affords((more := replace(spec, variants_held=held)).memory - spec.memory):
                spec = more
        return spec

    choices = {endpoint: endpoint.choices() for endpoint in endpoints}
    firsts = [first(endpoint, best) for endpoint, (best, *_) in choices.items()]
    for endpoint, (_, *on_other_devices) in choices.items():
        firsts += [first(endpoint, each) for each in on_other_devices if affords(each.stacks[0].memory)]
    specs = list(firsts)
    for copy in range(1, max((spec.width(budget) for spec in firsts), default=0)):
        specs += [replace(s, copy=copy) for s in firsts if copy < s.width(budget) and affords(s.memory)]

    copies = Counter(spec.endpoint for spec in specs if spec.result.wide)
    # Where memory allows fewer copies than cores, each copy gets more threads instead.
    specs = [
        _with_threads(spec, budget.cores // copies[spec.endpoint])
        if spec.result.wide and spec.health.may_use_threads
        else spec
        for spec in specs
    ]
    for spec in firsts:
        if (wide := spec.result.wide) and copies[spec.endpoint] > budget.cores // 2:
            alone = replace(_with_threads(spec, budget.cores), stacks=(wide,), is_wide=True)
            specs += [alone] if affords(alone.memory) else []
    return specs


def _smallest(endpoint: Endpoint, result: TrialResult) -> InstanceSpec:
    return InstanceSpec(endpoint, result, result.placement, result.stacks[:1])


def _with_threads(spec: InstanceSpec, threads: int) -> InstanceSpec:
    return replace(spec, placement=replace(spec.placement, threads=threads))


def _by_endpoint(specs: Iterable[InstanceSpec]) -> defaultdict[Endpoint, list[InstanceSpec]]:
    found = defaultdict(list)
    for spec in specs:
        found[spec.endpoint].append(spec)
    return found
