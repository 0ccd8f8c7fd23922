select
    episode_id, step, raw_frame, observation, requested_action::bigint as requested_action, hold_frames,
    executed_actions, sticky_frames, rewards, reward, terminated, truncated, events, ram,
    null::varchar as observation_json, null::varchar as action_json, null::varchar as info_json
from _atari_steps
union all by name
select
    episode_id, step, requested_action, reward, terminated, truncated,
    observation_json, action_json, info_json
from _env_steps
