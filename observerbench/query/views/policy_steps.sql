select
    run_id, subject as episode_id, step, action, recorded_action, action = recorded_action as agrees,
    coalesce(extras, '{}')::json as extras
from _scored_actions
