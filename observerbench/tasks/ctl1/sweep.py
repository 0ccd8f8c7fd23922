"""`ctl1_sweep`: the bundled observers over gamma, nuisance weight and seeds."""

from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
from msgspec import structs

from observerbench import plots
from observerbench.observers.contract import API_CONTRACT_VERSION, ObserverResult
from observerbench.observers.results import write_json
from observerbench.query.formats import save_result
from observerbench.recorder.runs.provenance import software
from observerbench.schemas.errors import InputError
from observerbench.storage.disk import write_whole
from observerbench.tasks.ctl1.analytic import benchmark_controller, evaluate
from observerbench.tasks.ctl1.observers import bundled_observers
from observerbench.tasks.ctl1.settings import Ctl1Settings, SharedSettings, SweepSettings
from observerbench.tasks.report import TaskReport, TaskRequest

_REFERENCE = "lifted_interaction"
_PLOTTED = ("control_target_mse", "collateral_abs_delta")


@dataclass(frozen=True)
class SweepRow:
    """One observer's means over the seeds of one cell. A ratio is to the reference observer, seed by seed."""

    gamma: float
    nuisance_weight: float
    observer: str
    control_target_mse: float
    target_mse_ratio: float
    collateral_abs_delta: float
    collateral_ratio: float


def run_bundled(request: TaskRequest) -> TaskReport:
    sweep = request.settings(SweepSettings)
    rows: list[SweepRow] = []
    run_ids: list[str] = []
    for gamma, weight in product(sorted(set(sweep.gammas)), sorted(set(sweep.nuisance_interaction_weights))):
        results = _run_cell(request, sweep, gamma, weight)
        rows += [_row(gamma, weight, own, results[_REFERENCE]) for own in results.values()]
        run_ids += [result.metadata["run_id"] for own in results.values() for result in own]
    table = [asdict(row) for row in rows]
    summary = pa.Table.from_pylist(table)
    save_result(request.outdir / "sweep_summary.csv", "csv", summary.schema, summary.to_batches())
    provenance = {"api_contract_version": API_CONTRACT_VERSION, **structs.asdict(software()), "run_ids": run_ids}
    config = structs.asdict(sweep) | {"task": request.task}
    write_json(request.outdir / "run_metadata.json", {"task": request.task, "config": config, **provenance})
    return TaskReport(sweep.store or "", table, table, _try_plot(rows, request.outdir / "sweep.png"))


def _run_cell(
    request: TaskRequest, sweep: SweepSettings, gamma: float, weight: float
) -> dict[str, list[ObserverResult]]:
    shared = {name: getattr(sweep, name) for name in SharedSettings.__struct_fields__}
    results: dict[str, list[ObserverResult]] = {}
    for seed in sorted(set(sweep.seeds)):
        settings = Ctl1Settings(**shared, seed=seed, gamma=gamma, nuisance_interaction_weight=weight)
        for observer in bundled_observers(settings):
            result = evaluate(request.task, observer, benchmark_controller(settings), settings, None)
            results.setdefault(observer.name, []).append(result)
            request.progress(settings.n_test)
    return results


@np.errstate(all="ignore")  # a reference of 0 gives a ratio that is not finite
def _row(gamma: float, weight: float, own: list[ObserverResult], reference: list[ObserverResult]) -> SweepRow:
    cells = []
    for metric in _PLOTTED:
        values, base = (np.array([result.metrics[metric] for result in results]) for results in (own, reference))
        cells += [float(values.mean()), float((values / base).mean())]
    return SweepRow(gamma, weight, own[0].observer, *cells)


def _try_plot(rows: list[SweepRow], path: Path) -> list[str]:
    """Write the plot, or return a note that says which extra it needs."""
    try:
        write_whole(path, _plot(rows))
    except InputError as missing_extra:
        path.unlink(missing_ok=True)  # an earlier sweep's plot must not pass for this one's
        return [f"There is no plot. {missing_extra}"]
    return []


def _plot(rows: list[SweepRow]) -> bytes:
    weights = list(dict.fromkeys(row.nuisance_weight for row in rows))
    observers = list(dict.fromkeys(row.observer for row in rows))
    with plots.new_figure(1.5 + 3 * len(weights), 5.5) as figure:
        grid = figure.subplots(len(_PLOTTED), len(weights), sharex=True, sharey="row", squeeze=False)
        for axes, (metric, weight) in zip(grid.flat, product(_PLOTTED, weights), strict=True):
            for index, name in enumerate(observers):
                line = [row for row in rows if (row.observer, row.nuisance_weight) == (name, weight)]
                points = [row.gamma for row in line], [getattr(row, metric) for row in line]
                axes.plot(*points, "o-", color=plots.colour(index), label=name)
            axes.set(xlabel="gamma", ylabel=metric)
            if metric == _PLOTTED[0]:
                axes.set_title(f"nuisance weight {weight:g}")
            axes.grid()
            axes.label_outer()
        grid[0, 0].legend()
        return plots.render(figure, "png")
