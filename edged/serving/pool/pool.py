"""The models that are loaded, and the workers that hold them. Any change leads to one new plan."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from edged.engines.contract import CPU
from edged.logs import log, repeated
from edged.serving.background import Signal
from edged.serving.budget import Budget
from edged.serving.ipc.messages import Limits
from edged.serving.models.model import Endpoint, ServedModel
from edged.serving.pool.plan import InstanceSpec, Loan, plan
from edged.serving.pool.supervisor import Instance, Worker
from edged.serving.trials.result import TrialResult
from edged.settings.daemon import Settings

_MOST_DECODERS = 3  # threads; more of them only queue for the GIL


class Pool:
    def __init__(self, settings: Settings, budget: Budget) -> None:
        self.settings, self.budget = settings, budget
        self.instances: dict[Endpoint, list[Instance]] = {}  # none while an endpoint waits for memory
        self.workers: dict[str, Worker] = {}
        self.changed = Signal()  # whenever an instance comes or goes
        self._models: list[ServedModel] = []
        self._retired: list[ServedModel] = []  # until their requests are answered and their runners gone
        self._loan = Loan()
        self._chosen: dict[Endpoint, list[TrialResult]] = {}
        self._worker(CPU, budget.cores)  # now, so that it imports while the front does

    def add(self, model: ServedModel) -> None:
        self._models.append(model)
        self.replan()

    def retire(self, model: ServedModel) -> None:
        """Unload it, once no request holds it."""
        self._retired.append(model)
        self.replan()

    def release(self, endpoint: Endpoint) -> None:
        """Give back a request's handle."""
        endpoint.handles -= 1
        if not endpoint.handles and any(endpoint in model.endpoints for model in self._retired):
            self.replan()

    @asynccontextmanager
    async def lending(self, loan: Loan) -> AsyncIterator[None]:
        """For one trial at a time."""
        self._loan = loan
        try:
            self.replan()
            await self.changed.until(lambda: not self._has_surplus())
            yield
        finally:
            self._loan = Loan()
            self.replan()

    def replan(self) -> None:
        """Instances that the new plan still has stay as they are."""
        self._models = [
            model
            for model in self._models
            if model not in self._retired or any(endpoint.handles for endpoint in model.endpoints)
        ]
        existing = {each.spec: each for instances in self.instances.values() for each in instances}
        loaded = [spec for spec, instance in existing.items() if instance.is_loaded]
        planned = plan(self._models, loaded, self.budget, self._loan)
        wanted = [existing.get(spec) or self._instance(spec) for spec in planned.instances]
        self.instances = {endpoint: [] for model in self._models for endpoint in model.runnable}
        for instance in wanted:
            self.instances[instance.spec.endpoint].append(instance)
        decode_bytes = planned.decode_bytes // (len({instance.worker for instance in wanted}) or 1)
        for worker in self.workers.values():
            # A CPU lane decodes on the core that it was given; a device's lane has none of its own.
            threads = 1 if worker.device == CPU else min(self.budget.cores, _MOST_DECODERS)
            limits = Limits(self.settings.max_pixels, decode_bytes, threads, self.budget.max_message)
            worker.assign([instance for instance in wanted if instance.worker is worker], limits)
        for model in [each for each in self._retired if each not in self._models and not self._has_surplus()]:
            model.default.reading.snapshot.file.close()
            self._retired.remove(model)
        self._log_choices()
        self.changed.send()

    def quarantine(self, endpoint: Endpoint, result: TrialResult, fault: str) -> bool:
        """Leave this placement out until it passes a check. Refused for a model's last one."""
        if endpoint.usable() == [result]:
            return False
        seconds = endpoint.health[result].quarantine(fault)
        log.warning("%s: %s is in quarantine for %.0f s: %s", endpoint.name, result.title, seconds, fault)
        self.replan()
        return True

    def blame(self, spec: InstanceSpec, fault: str, is_certain: bool = True) -> bool:
        """For a fault in service. Says whether the placement is now in quarantine."""
        is_enough = is_certain or spec.health.count_crash()
        return bool(spec.health.fault) or (is_enough and self.quarantine(spec.endpoint, spec.result, fault))

    def distrust(self, spec: InstanceSpec, fault: str) -> None:
        """It gave a wrong answer, so no runner of its placement takes more work."""
        if not self.blame(spec, fault) and spec.endpoint in self.instances:
            repeated.error("%s: %s is loaded afresh: %s", spec.endpoint.name, spec.result.title, fault)
            self.instances[spec.endpoint] = []
            self.replan()

    def use_single_threads(self, spec: InstanceSpec, seconds: float) -> None:
        spec.health.single_threads_until = time.monotonic() + seconds
        asyncio.get_running_loop().call_later(seconds, self.replan)
        self.replan()

    def end_waits(self) -> None:
        """Try again at once whatever has failed, and check each runner after its next batch."""
        for endpoint, instances in self.instances.items():
            endpoint.candidates.retry.reset()
            for health in endpoint.health.values():
                health.end_waits()
            for instance in instances:
                instance.check_at = instance.retry.due_at = 0.0
        self.replan()

    def is_loaded(self, endpoint: Endpoint) -> bool:
        return any(instance.is_loaded for instance in self.instances.get(endpoint, ()))

    def outage(self, endpoint: Endpoint) -> str:
        """Why nothing can run it for now; empty if something can, or soon will."""
        instances = self.instances.get(endpoint)
        return instances[0].outage if instances and all(each.outage for each in instances) else ""

    async def settled(self) -> None:
        await self.changed.until(lambda: all(worker.is_settled for worker in self.workers.values()))

    async def stop(self) -> None:
        await asyncio.gather(*(worker.stop() for worker in self.workers.values()))

    def _has_surplus(self) -> bool:
        return any(worker.has_surplus for worker in self.workers.values())

    def _log_choices(self) -> None:
        before, self._chosen = (
            self._chosen,
            {model.default: model.default.choices() for model in self._models},
        )
        for endpoint, chosen in self._chosen.items():
            former, places = before.get(endpoint, []), [result.placement for result in chosen]
            if places != [result.placement for result in former]:
                titles = " and ".join(result.title for result in chosen)
                why = "".join(
                    f"; {r.title} is {endpoint.why_not_chosen(r)}"
                    for r in former
                    if r.placement not in places
                )
                log.info("%s: version %s runs on %s%s", endpoint.name, endpoint.version, titles, why)

    def _instance(self, spec: InstanceSpec) -> Instance:
        return Instance(spec, self._worker(spec.placement.device, spec.width(self.budget)))

    def _worker(self, device: str, width: int) -> Worker:
        if device not in self.workers:
            self.workers[device] = Worker(device, width, self.settings, self.replan, self.blame)
        return self.workers[device]
