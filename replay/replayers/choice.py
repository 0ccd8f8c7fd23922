"""The replayer of each stored form."""

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.episodes.kind import Form, kind_of
from observerbench.replay.options import MakeEnv
from observerbench.replay.replayers.atari import AgentAtariReplayer, AleVectorReplayer, AtariReplayer, TiedAtariReplayer
from observerbench.replay.replayers.base import Replayer
from observerbench.replay.replayers.outside import OutsideReplayer
from observerbench.replay.replayers.pettingzoo import PettingZooReplayer
from observerbench.replay.replayers.values import CopyReplayer, WholeVectorReplayer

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
    return REPLAYERS[kind_of(episode).form](episode, make_env)
