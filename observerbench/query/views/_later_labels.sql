-- The owner is an episode or a run. The latest value of each name stands.
select owner, json_group_object(name, value::json) as labels
from (
    select coalesce(episode_id, run_id) as owner, name, arg_max(value, labelled_at) as value from _labels group by all
)
group by owner
