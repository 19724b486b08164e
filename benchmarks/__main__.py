"""The one entry point. A benchmark is imported only when it runs, as not every machine has every library."""

import pkgutil
import signal

import click

_BENCHMARKS = {
    "serving": ("serving.command", "Speed, memory and overload, beside other servers."),
    "matrix": ("matrix.command", "Every task through every interface, beside its floor."),
    "streams": ("daemon.streams", "The age of a stream's answers, and what skip_still saves."),
    "memory": ("daemon.memory", "Peaks against the budget, and leaks in swaps and streams."),
    "steadiness": ("daemon.steadiness", "Whether one picture gets one answer on a busy machine."),
    "pool": ("daemon.pool", "The choice of engines and threads against fixed ones."),
    "scale": ("daemon.scale", "The cost of ten times the work, and fairness in a flood."),
    "soak": ("soak.command", "Checked answers through kills, reloads and shortages."),
    "census": ("engines.census", "Answers and times on each engine, against LiteRT."),
    "int8": ("engines.int8", "int8 models against their float sources."),
    "trials": ("engines.trials", "Whether the trial tells right engines from wrong ones."),
    "armv7": ("armv7.command", "Instructions and memory on emulated 32-bit ARM boards."),
    "gpu": ("gpu.networks", "The opencl engine beside cuDNN."),
    "gpu-models": ("gpu.models", "Other people's image models on the opencl engine."),
    "gpu-batching": ("gpu.batching", "What batching gains through the daemon on a GPU."),
    "gpu-costs": ("gpu.costs", "Fit the costs in edged/engines/opencl/estimates.py."),
    "calibrate-zoo": ("engines.calibrate_zoo", "Measure the files in edged/zoo/calibrations."),
}


class _Benchmarks(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_BENCHMARKS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _BENCHMARKS:
            return None
        command: click.Command = pkgutil.resolve_name(f"benchmarks.{_BENCHMARKS[cmd_name][0]}:main")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Benchmarks"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _BENCHMARKS.items()])


@click.group(cls=_Benchmarks, context_settings={"show_default": True})
def main() -> None:
    """Measure edged. Tables go to standard output as Markdown, and progress to standard error."""


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, so that servers are stopped too
    main()
