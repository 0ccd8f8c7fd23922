-- A step's points are in the order of its frames with a reward. A lost life comes last, at its last frame.
select
    episode_id,
    step,
    raw_frame + unnest(
        list_filter(range(coalesce(len(rewards), 0)), lambda i: rewards[i + 1] != 0)
            [:len(events) - list_contains(events, 'life_lost')::int]
        || if(list_contains(events, 'life_lost'), [len(executed_actions) - 1], [])
    ) as raw_frame,
    unnest(events) as event
from _atari_steps
where len(events) > 0
