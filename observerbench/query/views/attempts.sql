-- Users join this to `runs` and `episodes`, so the columns that those have too begin with `attempt_` here.
with starts as (
    select run_id, 0::bigint as attempt, started_at, if(task = 'training', 0, null) as first_step from _run_starts
    union all
    select run_id, attempt, resumed_at, stopped_step from _run_resumes
),
given as (
    select run_id, attempt, arg_max(global_step, set_at) as first_step from _first_steps group by all
)
select
    run_id,
    attempt,
    s.started_at as attempt_started_at,
    e.ended_at as attempt_ended_at,
    coalesce(
        e.status,
        if(run_id in (from _recording) and attempt = max(attempt) over (partition by run_id), 'running', 'crashed')
    ) as attempt_status,
    coalesce(g.first_step, s.first_step) as first_step,
    n.config as attempt_config,
    n.command as attempt_command,
    n.code_revision as attempt_code_revision,
    n.packages as attempt_packages
from starts s
left join given g using (run_id, attempt)
left join _run_ends e using (run_id, attempt)
left join _attempt_notes n using (run_id, attempt)
order by min(s.started_at) over (partition by run_id), run_id, attempt
