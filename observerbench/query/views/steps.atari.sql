select
    episode_id, step, raw_frame, observation, requested_action::bigint as requested_action, hold_frames,
    executed_actions, sticky_frames, rewards, reward, terminated, truncated, events, ram,
    null::varchar as observation_json, null::varchar as action_json, null::varchar as info_json,
    coalesce(by_agent, true) as by_agent, if(by_agent is null, reward, agent_reward) as agent_reward,
    null::double[] as observation_vector, null::double[] as action_vector,
    null::double[] as env_observation_vector, null::double[] as env_action_vector
from _atari_steps
