"""What `obench exec` learns from the trainers that it knows: when they evaluate, and at which step they begin."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import wrapt

from observerbench.recorder.adapters import outermost
from observerbench.recorder.live.launch import note_problem


class TrainerListener(Protocol):
    """Is told when a trainer evaluates, and when it begins to train."""

    def evaluating(self, workers: Sequence[int] = ()) -> AbstractContextManager[None]: ...

    def begin_training(self, env: Any, step: int, *, goes_on: bool) -> None: ...


def watch(listener: TrainerListener) -> None:
    """Patch each trainer as it is imported, which is before any other module can take its functions by name."""
    patches: dict[str, Callable[[Any], None]] = {
        "stable_baselines3.common.vec_env.base_vec_env": lambda module: outermost.watch_family(module.VecEnv),
        "stable_baselines3.common.base_class": functools.partial(_hear_learning, listener),
        "stable_baselines3.common.evaluation": functools.partial(_hear_evaluation, listener),
        "sb3_contrib.common.maskable.evaluation": functools.partial(_hear_evaluation, listener),
        "tianshou.trainer": functools.partial(_hear_tianshou_tests, listener),
        # ARS trains by evaluating its candidates.
        "sb3_contrib.ars.ars": _count_as_training,
        "sb3_contrib.common.vec_env.async_eval": _count_as_training,
    }
    for module, patch in patches.items():
        wrapt.register_post_import_hook(functools.partial(_patch, patch), module)


def _patch(patch: Callable[[Any], None], module: Any) -> None:
    try:
        patch(module)
    except AttributeError as error:  # the import must go on
        name = module.__name__
        note_problem(name, f"This version of {name} is not known, so evaluation may count as training: {error}.")


def _hear_learning(listener: TrainerListener, module: Any) -> None:
    setup = module.BaseAlgorithm._setup_learn

    @functools.wraps(setup)
    def setup_learn(model: Any, *arguments: Any, **keywords: Any) -> Any:
        goes_on = model.num_timesteps > 0
        result = setup(model, *arguments, **keywords)
        listener.begin_training(model.env, model.num_timesteps, goes_on=goes_on)
        return result

    module.BaseAlgorithm._setup_learn = setup_learn


def _hear_evaluation(listener: TrainerListener, module: Any) -> None:
    evaluate = module.evaluate_policy

    @functools.wraps(evaluate)
    def evaluate_policy(*arguments: Any, **keywords: Any) -> Any:
        with listener.evaluating():
            return evaluate(*arguments, **keywords)

    module.evaluate_policy = evaluate_policy


def _hear_tianshou_tests(listener: TrainerListener, module: Any) -> None:
    """Count Tianshou's test episodes as evaluation.

    Its vectors are its own classes, so each copy is recorded by itself, in whichever process it lives.
    """
    collect = module.Trainer._collect_test_episodes

    @functools.wraps(collect)
    def collect_test_episodes(trainer: Any) -> Any:
        workers = getattr(trainer.params.test_collector.env, "workers", ())
        with listener.evaluating([worker.process.pid for worker in workers if "process" in vars(worker)]):
            return collect(trainer)

    module.Trainer._collect_test_episodes = collect_test_episodes


def _count_as_training(module: Any) -> None:
    module.evaluate_policy = module.evaluate_policy.__wrapped__
