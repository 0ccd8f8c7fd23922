with attempts as (
    select run_id, max(attempt) as attempt from _run_resumes group by run_id
)
select
    s.run_id,
    s.task,
    s.policy,
    s.started_at,
    e.ended_at,
    coalesce(e.status, if(s.run_id in (from _recording), 'running', 'crashed')) as status,
    s.settings::json as settings,
    unnest(s.software),
    s.rom_sha256
from _run_starts s
left join attempts a on a.run_id = s.run_id
left join _run_ends e on e.run_id = s.run_id and e.attempt = coalesce(a.attempt, 0)
order by s.started_at, s.run_id
