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
from observerbench.tasks.report import Report, Request

_REFERENCE = "lifted_interaction"
_PLOTTED = ("control_target_mse", "collateral_abs_delta")


@dataclass(frozen=True)
class Row:
    """Means over the seeds. A ratio is to the reference observer, taken for each seed."""

    gamma: float
    nuisance_weight: float
    observer: str
    control_target_mse: float
    target_mse_ratio: float
    collateral_abs_delta: float
    collateral_ratio: float


def run_bundled(request: Request) -> Report:
    sweep = request.settings(SweepSettings)
    rows: list[Row] = []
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
    return Report(sweep.store or "", table, table, _try_plot(rows, request.outdir / "sweep.png"))


def _run_cell(request: Request, sweep: SweepSettings, gamma: float, weight: float) -> dict[str, list[ObserverResult]]:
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
def _row(gamma: float, weight: float, own: list[ObserverResult], reference: list[ObserverResult]) -> Row:
    cells = []
    for metric in _PLOTTED:
        values, base = (np.array([result.metrics[metric] for result in results]) for results in (own, reference))
        cells += [float(values.mean()), float((values / base).mean())]
    return Row(gamma, weight, own[0].observer, *cells)


def _try_plot(rows: list[Row], path: Path) -> list[str]:
    try:
        write_whole(path, _plot(rows))
    except InputError as missing_extra:
        path.unlink(missing_ok=True)  # an earlier sweep's plot must not pass for this one's
        return [f"There is no plot. {missing_extra}"]
    return []


def _plot(rows: list[Row]) -> bytes:
    weights = list(dict.fromkeys(row.nuisance_weight for row in rows))
    observers = list(dict.fromkeys(row.observer for row in rows))
    with plots.new_figure(1.5 + 3 * len(weights), 5.5) as figure:
        grid = figure.subplots(len(_PLOTTED), len(weights), sharex=True, sharey="row", squeeze=False)
        for axes, (metric, weight) in zip(grid.flat, product(_PLOTTED, weights), strict=True):
            for index, name in enumerate(observers):
                line = [row for row in rows if (row.observer, row.nuisance_weight) == (name, weight)]
                points = [row.gamma for row in line], [getattr(row, metric) for row in line]
                axes.plot(*points, "o-", color=plots.colour(index), label=name)
            axes.set(xlabel="gamma", ylabel=metric, title=f"nuisance weight {weight:g}" * (metric == _PLOTTED[0]))
            axes.grid()
            axes.label_outer()
        grid[0, 0].legend()
        return plots.render(figure, "png")
