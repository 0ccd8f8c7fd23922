with resumed as (
    select run_id, max(attempt) as attempt from _run_resumes group by run_id
),
attached as (
    select run_id, sum(copies)::bigint as copies, any_value(rom_sha256) as rom_sha256 from _environments group by run_id
),
-- A run shows the first config and the first origin that it was given. The view `attempts` has the later ones.
notes as (
    select
        run_id,
        arg_min(config, attempt) as config,
        arg_min({'command': command, 'revision': code_revision, 'packages': packages}, attempt)
            filter (command is not null) as origin
    from _attempt_notes group by run_id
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
    coalesce(s.rom_sha256, c.rom_sha256) as rom_sha256,
    coalesce(n.config, '{}')::json as config,
    json_merge_patch('{}', coalesce(s.labels, '{}'), coalesce(l.labels, '{}')) as labels,
    coalesce(c.copies, if(s.task = 'gymnasium', 1, null)) as copies,
    s.name as run_name,
    n.origin.command,
    n.origin.revision as code_revision,
    n.origin.packages
from _run_starts s
left join resumed a on a.run_id = s.run_id
left join _run_ends e on e.run_id = s.run_id and e.attempt = coalesce(a.attempt, 0)
left join attached c on c.run_id = s.run_id
left join notes n on n.run_id = s.run_id
left join _later_labels l on l.owner = s.run_id
order by s.started_at, s.run_id
