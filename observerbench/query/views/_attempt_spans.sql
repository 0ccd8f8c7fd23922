-- Each attempt of a run that was resumed, with its range of episode numbers. Whatever it did after the global step
-- `stands_until` is superseded. Only a training run's episodes each belong to one attempt, so others have no range.
with starts as (
    select run_id, attempt, first_episode, stopped_step, if(supersedes, first_step, null) as returned_to from _run_resumes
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
