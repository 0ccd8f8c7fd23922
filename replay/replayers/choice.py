"""The replayer of each stored form, and through it the root of a branch, whose parent may have any form."""

from typing import Any, cast

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.episodes.kind import Form, kind_of
from observerbench.replay.episodes.lineage import BranchPoint, ancestors_of, point_of
from observerbench.replay.options import MakeEnv, ReplayOptions, RootView
from observerbench.replay.replayers.atari import AgentAtariReplayer, AleVectorReplayer, AtariReplayer, TiedAtariReplayer
from observerbench.replay.replayers.base import Replayer
from observerbench.replay.replayers.outside import OutsideReplayer
from observerbench.replay.replayers.pettingzoo import PettingZooReplayer
from observerbench.replay.replayers.values import CopyReplayer, WholeVectorReplayer
from observerbench.schemas.errors import CannotVerifyError, DivergedError, UnreadableError

REPLAYERS: dict[Form, type[Replayer]] = {
    Form.CONSOLE: AtariReplayer,
    Form.STOCK_ATARI: AtariReplayer,
    Form.AGENT_ATARI: AgentAtariReplayer,
    Form.TIED_ATARI: TiedAtariReplayer,
    Form.ALE_VECTOR: AleVectorReplayer,
    Form.ENVIRONMENT: CopyReplayer,
    Form.VECTOR_COPY: CopyReplayer,
    Form.MULTI_AGENT: PettingZooReplayer,
    Form.WHOLE_VECTOR: WholeVectorReplayer,
    Form.POOL_GAME: CopyReplayer,
    Form.OUTSIDE: OutsideReplayer,
}


def replayer_of(episode: EpisodeLog, make_env: MakeEnv | None = None) -> Replayer:
    return REPLAYERS[kind_of(episode).form](episode, ReplayOptions(make_env, restore_root=restore_root))


def restore_root(
    branch: EpisodeLog, make_env: MakeEnv | None, *, with_wrappers: bool = True, render_mode: str | None = None
) -> Any:
    """Return the environment that a branch was played in. A fault in its parent is no evidence against the branch."""
    point, (parent, *_) = cast(BranchPoint, point_of(branch.run)), ancestors_of(branch)
    view = RootView(point.observations == "env", with_wrappers, render_mode)
    try:
        return replayer_of(parent, make_env).root_at(point.step, view)
    except (DivergedError, UnreadableError) as error:
        raise CannotVerifyError(f"Episode {branch.id} is a branch, and its parent does not replay. {error}") from None
