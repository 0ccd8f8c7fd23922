-- The owner is an episode or a run. The latest value of each name stands. Names are in order, so that equal
-- labels are equal as text.
select owner, to_json(map(list(name order by name), list(value::json order by name))) as labels
from (
    select coalesce(episode_id, run_id) as owner, name, arg_max(value, labelled_at) as value from _labels group by all
)
group by owner
