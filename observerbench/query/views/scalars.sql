-- At the very step that a run was resumed from, a value stands unless a later attempt logged that name there again.
with logged_again as (
    select run_id, global_step, name, max(s.attempt) as attempt
    from _scalars s
    semi join _attempt_spans a on a.run_id = s.run_id and a.stands_until = s.global_step
    group by all
)
select
    s.run_id,
    s.global_step,
    s.logged_at,
    s.name,
    s.value,
    coalesce(s.global_step > a.stands_until or (s.global_step = a.stands_until and s.attempt < l.attempt), false)
        as superseded,
    s.attempt
from _scalars s
left join _attempt_spans a on a.run_id = s.run_id and a.attempt = s.attempt
left join logged_again l on l.run_id = s.run_id and l.global_step = s.global_step and l.name = s.name
