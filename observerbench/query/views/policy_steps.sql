select
    run_id, subject as episode_id, step, action, recorded_action,
    coalesce(action = recorded_action, distance = 0) as agrees,
    coalesce(extras, '{}')::json as extras,
    coalesce(distance, (action != recorded_action)::double) as distance,
    policy_vector, recorded_vector
from _scored_actions
