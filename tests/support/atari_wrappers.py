"""Atari wrappers as a project writes them for itself, and one that keeps what the game beneath them did."""

import ale_py
import cv2
import gymnasium
import numpy as np

gymnasium.register_envs(ale_py)


def overhear(env):
    """Keep each game of the unwrapped environment, with no wrapper, in the list that is returned."""
    core, games = env.unwrapped, []

    class Overheard(type(core)):
        def reset(self, *, seed=None, options=None):
            result = super().reset(seed=seed, options=options)
            games.append({"observations": [result[0]], "actions": [], "rewards": [], "terminations": []})
            return result

        def step(self, action):
            result = super().step(action)
            for column, item in zip(games[-1].values(), (result[0], action, *result[1:3]), strict=True):
                column.append(item)
            return result

    core.__class__ = Overheard
    return games


class Scores(gymnasium.Wrapper):
    """Appends the score of each finished game to a file, as a monitor placed innermost does."""

    def __init__(self, env, folder, copy):
        super().__init__(env)
        self._path, self._score = folder / f"scores{copy}", 0.0

    def reset(self, **arguments):
        self._score = 0.0
        return self.env.reset(**arguments)

    def step(self, action):
        result = self.env.step(action)
        self._score += result[1]
        if result[2] or result[3]:
            with self._path.open("a") as scores:
                print(self._score, file=scores)
        return result


class Noops(gymnasium.Wrapper):
    def reset(self, **arguments):
        result = self.env.reset(**arguments)
        for _ in range(self.unwrapped.np_random.integers(1, 31)):
            result = self.env.step(0)
        return result[0], result[-1]


class Skip(gymnasium.Wrapper):
    def step(self, action):
        screens, total = [], 0.0
        for _ in range(4):
            screen, reward, terminated, truncated, info = self.env.step(action)
            screens, total = [*screens[-1:], screen], total + reward
            if terminated or truncated:
                break
        return np.maximum(screens[0], screens[-1]), total, terminated, truncated, info


class Lives(gymnasium.Wrapper):
    _lives, _is_over = 0, True

    def reset(self, **arguments):
        result = self.env.reset(**arguments) if self._is_over else self.env.step(0)
        self._lives = self.unwrapped.ale.lives()
        return result[0], result[-1]

    def step(self, action):
        screen, reward, terminated, truncated, info = self.env.step(action)
        self._is_over, before, self._lives = terminated or truncated, self._lives, self.unwrapped.ale.lives()
        return screen, reward, terminated or 0 < self._lives < before, truncated, info


class Fire(gymnasium.Wrapper):
    def reset(self, **arguments):
        self.env.reset(**arguments)
        for action in (1, 2):
            screen, _, terminated, truncated, _ = self.env.step(action)
            if terminated or truncated:
                self.env.reset(**arguments)
        return screen, {}


class Shrink(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = gymnasium.spaces.Box(0, 255, (84, 84, 1), np.uint8)

    def observation(self, screen):
        return cv2.resize(cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY), (84, 84), interpolation=cv2.INTER_AREA)[..., None]


class Sign(gymnasium.RewardWrapper):
    def reward(self, reward):
        return np.sign(float(reward))


def own_wrappers(env):
    return Shrink(Sign(Fire(Lives(Skip(Noops(env))))))


def short_game(**arguments):
    """Make Space Invaders, whose rewards are not 1, with a frame limit that leaves time to lose a life."""
    return gymnasium.make("SpaceInvadersNoFrameskip-v4", **{"max_num_frames_per_episode": 1200, **arguments})


def check_games(obench, scores, copies):
    """The episodes are the games that `Scores` saw, both in a bare loop and in the recorded one, and they match."""
    for copy in range(copies):
        query = f"select game, total_reward from episodes where finished and env_index = {copy} order by episode_id"
        stored = [(row["game"], row["total_reward"]) for row in obench.rows(query)]
        assert 2 * stored == [
            ("space_invaders", float(line)) for line in (scores / f"scores{copy}").read_text().split()
        ]
    assert obench.rows("select count(*) > 0 as lost from steps where 'life_lost' in events") == [{"lost": True}]
    assert obench.rows("select count(*) as n from steps where executed_actions is null") == [{"n": 0}]
    obench("replay", "--verify")
