-- A turn has the observation and the action of its mover. A step of all agents at once has them by name.
with outcomes as (
    select *, unnest(agents.outcomes) as outcome from _env_steps
)
select
    episode_id,
    step,
    outcome.agent as agent,
    case
        when agents.mover != outcome.agent then null
        when encoded_observation is not null
            then stored_vector(encoded_observation, agents.mover is null, outcome.agent)
        when agents.mover is null then observation_vectors[outcome.agent]
        else observation_vector
    end as observation_vector,
    case
        when not outcome.acted then null
        when encoded_action is not null then stored_vector(encoded_action, agents.mover is null, outcome.agent)
        when agents.mover is null then action_vectors[outcome.agent]
        else action_vector
    end as action_vector,
    outcome.reward as reward,
    outcome.terminated as terminated,
    outcome.truncated as truncated,
    if(
        info is null,
        '{}',
        coalesce(
            json_extract(info_as_json(info, info_json), '/' || replace(replace(outcome.agent, '~', '~0'), '/', '~1')),
            '{}'
        )::varchar
    ) as info_json
from outcomes
