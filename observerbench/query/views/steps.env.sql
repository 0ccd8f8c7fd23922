select
    episode_id, step, requested_action, reward, terminated, truncated, observation_json, action_json,
    if(info is null, '{}', info_as_json(info, info_json)) as info_json, coalesce(by_agent, true) as by_agent,
    if(by_agent is false, null, coalesce(agent_reward, reward)) as agent_reward, observation_vector, action_vector,
    env_observation_vector, env_action_vector
from _env_steps
