select s.* replace (coalesce(s.truth, t.truth) as truth)
from _observer_steps s
left join _observer_truths t on t.episode_id = s.episode_id and t.step = s.step
