"""A model's state, as edged.v1 tells it."""

from edged.graph.facts import Port
from edged.protos import v1
from edged.serving.core import Core
from edged.serving.inputs import open_shape
from edged.serving.models.model import Endpoint
from edged.serving.pool.supervisor import Instance
from edged.serving.trials.result import TrialResult


def all_statuses(core: Core) -> v1.ListModelsResponse:
    return v1.ListModelsResponse(models=[model_status(core, name) for name in core.repository.names()])


def model_status(core: Core, name: str) -> v1.ModelStatus:
    repository = core.repository
    state, reason = repository.state(name)
    status = v1.ModelStatus(name=name, state=state, reason=reason)
    if model := repository.models.get(name):
        endpoint = model.default
        status.version, status.refused_update = endpoint.version, str(repository.failures.get(name, ""))
        status.tasks.extend(endpoint.task_names)
        status.refusals.update(endpoint.refusals)
        status.notes.update({name: task.note for name, task in endpoint.tasks.items() if task.note})
        status.signatures.extend(map(_signature, model.endpoints))
        status.engines.extend(_engine(core, endpoint, result) for result in endpoint.candidates.results)
    return status


def _signature(endpoint: Endpoint) -> v1.SignatureInfo:
    def info(port: Port) -> v1.TensorInfo:
        shape = open_shape(endpoint.entry, port)
        return v1.TensorInfo(
            name=port.name, dtype=port.dtype, shape=shape, scale=port.scale, zero_point=port.zero_point
        )

    entry = endpoint.entry
    return v1.SignatureInfo(
        name=entry.signature, inputs=map(info, entry.inputs), outputs=map(info, entry.outputs)
    )


def _engine(core: Core, endpoint: Endpoint, result: TrialResult) -> v1.EngineStatus:
    where = result.placement
    status = v1.EngineStatus(
        engine=where.engine, device=where.device, rewrite=where.rewrite, note=result.failure
    )
    if not result.passed:
        return status
    status.milliseconds, status.note = 1000 * result.seconds, result.passed.note
    instances = [each for each in core.pool.instances[endpoint] if each.spec.result is result]
    loaded = [each.spec for each in instances if each.is_loaded]
    if lanes := [spec for spec in loaded if not spec.is_wide]:
        status.lanes, status.threads = len(lanes), lanes[0].placement.threads
        status.threads_alone = max(spec.placement.threads for spec in loaded)
        status.batch_sizes.extend(stack.rows for stack in lanes[0].stacks)
    else:
        why = endpoint.why_not_chosen(result) or _why_not_loaded(instances)
        status.note = "; ".join(filter(None, (why, status.note)))
    return status


def _why_not_loaded(instances: list[Instance]) -> str:
    if not instances:
        return "waits for memory, or for a trial to leave its device"
    return f"does not load: {instances[0].outage}" if all(each.outage for each in instances) else "loading"
