-- An end stands unless the episode was resumed after it.
with ends as (
    select * from _episode_ends e
    anti join _episode_resumes r on r.episode_id = e.episode_id and r.position > e.position
),
-- An episode without an end has no stored totals, so its tallies are added up.
counted as (
    select
        episode_id, sum(steps)::bigint as steps, sum(raw_frames)::bigint as raw_frames,
        sum(reward) as total_reward, sum(agent_reward) as agent_return
    from _tallies group by episode_id
),
-- A description is read once here, and not for each of its episodes.
started as (
    select *, reward_source_of(environment, task) as reward_source from _run_starts
),
attached as (
    select a.run_id, a.env_index, a.copies, a.env_group, reward_source_of(a.environment, r.task) as reward_source
    from _environments a join _run_starts r on r.run_id = a.run_id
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
    case
        when e.episode_id is not null then coalesce(e.total_reward, p.total_reward)
        when c.episode_id is not null then coalesce(c.total_reward, p.total_reward)
        else 0
    end as total_reward,
    coalesce(e.reason, if(s.run_id in (from _recording), null, 'interrupted')) as end_reason,
    e.error,
    s.parent_episode_id,
    s.parent_step,
    e.final_observation,
    coalesce(
        to_json(list_transform(e.final_vector, lambda number: if(isfinite(number), number, null)))::varchar,
        e.final_observation_json
    ) as final_observation_json,
    info_as_json(s.env.info, s.env.info_json) as reset_info_json,
    json_merge_patch(
        '{}', coalesce(r.labels, '{}'), coalesce(rl.labels, '{}'), coalesce(s.labels, '{}'), coalesce(el.labels, '{}')
    ) as labels,
    coalesce(e.reason in ('terminated', 'truncated'), false) as finished,
    if(e.episode_id is null, c.agent_return, e.agent_return) as agent_return,
    s.env_index,
    if(e.ended_at < k.corrected_at, greatest(e.global_step + k.shift, k.first_step), e.global_step) as global_step,
    e.ended_at,
    case
        when s.atari is not null then 'environment'
        when a.run_id is not null then a.reward_source
        else r.reward_source
    end as reward_source,
    a.env_group,
    if(t.run_id is null, if(s.run_id in (select run_id from _run_resumes), null, 0), t.attempt) as attempt,
    -- An episode without an end was still open when its attempt died.
    coalesce(
        if(
            e.ended_at < k.corrected_at,
            greatest(e.global_step + k.shift, k.first_step),
            coalesce(e.global_step, t.stopped_step)
        ) > t.stands_until,
        false
    ) as superseded,
    coalesce(e.final_observation_missing, false) as final_observation_missing
from _episode_starts s
join started r on r.run_id = s.run_id
left join attached a on a.run_id = s.run_id and coalesce(s.env_index, 0) - a.env_index between 0 and a.copies - 1
left join _attempt_spans t on t.run_id = s.run_id and s.index >= t.first_episode and s.index < t.stop_episode
left join _step_corrections k on k.run_id = s.run_id and s.index >= k.first_episode and s.index < k.stop_episode
left join ends e on e.episode_id = s.episode_id
left join counted c on c.episode_id = s.episode_id
left join (select episode_id, any_value(total_reward) as total_reward from _episode_replays group by all) p
    on p.episode_id = s.episode_id
left join _later_labels rl on rl.owner = s.run_id
left join _later_labels el on el.owner = s.episode_id
order by r.started_at, s.run_id, s.index
