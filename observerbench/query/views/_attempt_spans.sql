-- Each attempt of a run that was resumed, with its range of episode numbers. Whatever it did after the global step
-- `stands_until` is superseded. Only a training run's episodes each belong to one attempt, so others have no range.
with given as (
    select run_id, attempt, arg_max(global_step, set_at) as returned_to from _first_steps group by all
),
starts as (
    select run_id, attempt, first_episode, stopped_step, returned_to
    from _run_resumes left join given using (run_id, attempt)
    union all
    select distinct run_id, 0, if(first_episode is null, null, 0), null, null from _run_resumes
)
select
    run_id,
    attempt,
    first_episode,
    lead(first_episode, 1, 9223372036854775807) over attempts as stop_episode,
    lead(stopped_step) over attempts as stopped_step,
    min(returned_to) over (attempts rows between 1 following and unbounded following) as stands_until
from starts
window attempts as (partition by run_id order by attempt)
