with latest as (
    select episode_id, max(position) as position
    from (
        select episode_id, position from _episode_ends
        union all
        select episode_id, position from _episode_resumes
    )
    group by episode_id
),
ends as (
    select * from _episode_ends semi join latest using (episode_id, position)
),
-- An episode without an end has no stored totals, so its steps are counted.
counted as (
    select episode_id, count(*) as steps, sum(frames)::bigint as raw_frames, sum(reward) as total_reward
    from (
        select episode_id, len(executed_actions) as frames, reward from _open_atari_steps
        union all
        select episode_id, null, reward from _open_env_steps
    )
    group by episode_id
)
select
    s.episode_id,
    s.run_id,
    r.task,
    s.game,
    r.policy,
    s.seed,
    s.split,
    coalesce(e.steps, c.steps, 0) as steps,
    if(s.atari is null, null, coalesce(e.raw_frames, c.raw_frames, 0)) as raw_frames,
    s.atari.reset_frames as reset_frames,
    coalesce(e.total_reward, c.total_reward, 0) as total_reward,
    coalesce(e.reason, if(s.run_id in (from _recording), null, 'interrupted')) as end_reason,
    e.error,
    s.parent_episode_id,
    s.parent_step,
    e.final_observation,
    e.final_observation_json,
    s.env.info_json as reset_info_json
from _episode_starts s
join _run_starts r on r.run_id = s.run_id
left join ends e on e.episode_id = s.episode_id
left join counted c on c.episode_id = s.episode_id
order by r.started_at, s.run_id, s.index
