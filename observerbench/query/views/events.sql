-- A step's events are in the order of its frames with a reward.
select
    episode_id,
    step,
    raw_frame + unnest(list_filter(range(len(rewards)), lambda i: rewards[i + 1] != 0)) as raw_frame,
    unnest(events) as event
from _atari_steps
where len(events) > 0
