select episode_id, outcome.agent as agent, count(*) filter (outcome.acted) as turns, sum(outcome.reward) as own_return
from (select episode_id, unnest(agents.outcomes) as outcome from _env_steps)
group by all
